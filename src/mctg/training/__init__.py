"""The training loop, its batches, the Meta-MCTG step and classifiers."""
