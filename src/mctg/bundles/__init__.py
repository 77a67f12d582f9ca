"""Bundles: the texts and scores of a run in one portable file. Opening one runs no code."""
