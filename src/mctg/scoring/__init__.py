"""Judges, perplexity and the measures made from them."""
