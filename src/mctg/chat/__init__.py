"""Chat models behind an API: the one client, and the reading of their replies."""
