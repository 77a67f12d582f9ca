"""People's ratings of a run's texts: the blind sheet, the stored answers and their summary."""
