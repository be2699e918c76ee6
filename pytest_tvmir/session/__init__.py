"""Everything that knows pytest: the fixture, the marker, pending writes and the end of the run."""
