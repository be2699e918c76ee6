"""Build and run IR: in this process, in a fork or in the worker."""
