"""Modules of `relax.frontend.nn`."""
