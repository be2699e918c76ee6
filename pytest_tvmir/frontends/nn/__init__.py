"""Modules of `relax.frontend.nn`, which have no framework, so the test gives the reference.

Read `frontend` first. It exports a module with the spec that `specs` derives from the inputs. There
is no graph of ops, so diagnosis compares the calls of submodules with torch's (`recording`).
"""
