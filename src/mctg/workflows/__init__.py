"""What users call; each command is a thin shell around one of these."""
