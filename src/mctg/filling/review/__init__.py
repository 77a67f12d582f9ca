"""`review`: decisions about the rows that `fill` wrote, their export, and the local page."""
