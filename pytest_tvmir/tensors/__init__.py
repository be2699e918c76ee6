"""Arrays and their comparison, with numpy. Nothing here knows of TVM or of a frontend.

Read `comparison` first: it decides whether two lists of outputs match. `open_results` and `effects`
cover what that cannot see: results that a framework leaves open, and writes to the inputs.
`signatures` and `portable` make inputs and weights that are the same on every machine.
"""
