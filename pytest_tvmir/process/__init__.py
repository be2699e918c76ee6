"""Run work in another process, so that a crash or an endless loop ends only that work.

A fork sees all that the test has patched, and is the usual way. The worker starts afresh, for what
a fork cannot do. Both are killed at a deadline on the one clock.
"""
