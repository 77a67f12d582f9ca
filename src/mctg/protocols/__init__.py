"""The ways to divide combinations into seen and unseen."""
