"""Check the module after some passes against the module before."""
