"""Types, errors and the one decision. The standard library only."""
