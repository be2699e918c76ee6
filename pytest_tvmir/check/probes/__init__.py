"""Run a built module on inputs that the test did not give."""
