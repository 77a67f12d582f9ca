"""Chat models behind an API: the one client, what it spends, and the reading of replies."""
