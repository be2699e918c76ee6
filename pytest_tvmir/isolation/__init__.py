"""Run a callable in a child process, under a deadline."""
