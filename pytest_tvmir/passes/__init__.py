"""`check_pass`: a module after some passes, held against the module before.

Read `subject` first: it is one function of the module after. `steps` applies the passes one at a
time and keeps each result, and `pairing` makes the same inputs fit the function before and after.
The oracle is `module_before`, or `gradients` for a function that Gradient has made. After a
failure, `blame` looks for the step that has made a right module wrong.
"""
