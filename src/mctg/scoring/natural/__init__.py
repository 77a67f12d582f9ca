"""The measure `natural`: whether a text makes sense, and has the form of this corpus's."""
