"""`bench` and `tune`: plan the jobs of a comparison, and run them here or on a cluster."""
