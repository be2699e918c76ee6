"""Find the op or the pass that caused a failure, and write a script that shows it.

Read `search` first. It asks `wrong_op` for an op of the source model, and `stepping` for a pass of
the build. `other_ops` then checks the rest of the model's ops.

`repro` runs candidate scripts until one fails as the check did. `script` and `module_script` write
them, and `shrinking` makes them small.
"""
