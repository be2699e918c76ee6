"""A module as something to call, in each dialect."""
