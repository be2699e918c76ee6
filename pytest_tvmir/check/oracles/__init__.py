"""The sources of expected outputs."""
