"""Sweeps of generated programs, for TVM's passes, gradients and schedules.

A program follows from its label alone, so a snapshot, a command line or another process can name
it. The sweeps only make cases for `check_pass`, which does all the judging.
"""
