"""TVM itself: loading it, reading its IR on any release, and building and running a module.

`releases` hides the differences between releases. `programs` has one class for each dialect, which
knows how to call a module, and `targets` knows the devices.
"""
