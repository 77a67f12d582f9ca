"""Files and frames in, a corpus out."""
