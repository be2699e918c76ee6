"""TVM itself: loading it, reading its IR on any release, and building and running a module.

Read `releases` first: it hides the differences between releases, and its `Node` is how all other
code reads IR. `walking` goes over the nodes, and `contents` and `orderings` gather facts from them.
`passes` and `traces` follow passes and schedules step by step, and `scripts` writes both as Python.
`programs` knows how to call a module of each dialect, and `targets` knows the devices.
"""
