"""The parts of `fill`: writers propose candidates for cells, and checks decide which are kept."""
