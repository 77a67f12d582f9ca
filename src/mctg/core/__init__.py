"""Aspects, settings, errors and storage: what every other layer shares."""
