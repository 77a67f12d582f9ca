"""One file for each format: how its bytes become rows, and rows become its bytes."""
