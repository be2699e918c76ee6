"""Compare the overlay's frontends with those at a git revision."""
