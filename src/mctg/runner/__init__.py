"""From a plan to jobs to a run folder."""
