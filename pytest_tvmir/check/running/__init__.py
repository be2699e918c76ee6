"""Build and run IR, or interpret it, where a crash or an endless loop can do no harm.

The `Supervisor` holds a check's time limit, and runs work here, in a fork or in the worker.
`execution` uses it to build a module and run it on one target, and `targets` says which there are.
"""
