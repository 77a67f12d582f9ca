"""Tables, from a run folder alone."""
