"""Review the rows that `fill` wrote: decisions, exports, and the local page."""
