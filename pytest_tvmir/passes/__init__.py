"""`check_pass`: a module after some passes, held against the module before.

`steps` applies the passes one at a time and keeps each result. `subject` is one function of the
last result. Its oracle is `module_before`, or `gradients` for a function that Gradient has made.
After a failure, `blame` looks for the step that has made a right module wrong.
"""
