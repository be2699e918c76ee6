"""What goes beyond snapshots: checks that no user has written, and the watch mode.

Each is a pytest plugin on top of `snapshot`, which knows none of them. Its `flags` module is
imported by every run, and loads the rest only if its flag is given.
"""
