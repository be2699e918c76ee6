"""Comparison, portable values, made inputs and seeds. Knows nothing of TVM."""
