"""Targets, their devices and their compilers."""
