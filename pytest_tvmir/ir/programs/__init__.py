"""A module as something to call, so that a check treats all dialects alike.

Read `base` first: a `Program` has a module's signature, builds it and runs it. `relax`, `relay` and
`tir` have the subclass for each dialect, and `modules` picks one for a piece of IR. `effects` and
`sequences` extend Relax's for functions with state, and `calling` follows passes that change a
function's parameters.
"""
