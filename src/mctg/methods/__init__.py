"""The method contract, the registry, and a file for each method."""
