"""Sweeps of generated programs, for TVM's passes, gradients and schedules. Read `passes` first.

`passes`, `gradients` and `tir` are the sweeps. They only make cases for `check_pass`, which does
all the judging. Their programs come from `relax_programs`, `loop_programs` and `schedules`, and
`firing` picks those that a pass changes.

A program follows from its label alone, so a snapshot, a command line or another process can name
it. The label seeds the random choices. So to add, remove or reorder a choice changes the programs
in users' snapshots. A value that is listed twice in a choice is twice as likely.
"""
