"""The measure `natural`: whether a person could have written a text for this corpus."""
