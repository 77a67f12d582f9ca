"""Suites: versioned benchmarks, each with the bundles of its baselines."""
