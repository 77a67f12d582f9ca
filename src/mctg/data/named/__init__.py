"""Public data sets by name, built on the user's machine. mctg holds none of their text."""
