"""Generated tests for every operator of a suite."""
