"""The backbone: loading, prefixes, likelihoods and the sampler."""
