"""Check numerically what tests that know nothing of this plugin do with TVM.

An audit watches the calls that a test makes, turns each into a Case, and fails the test at its end
if one was wrong. Read `base` first, which does that for both audits. `importers` watches the
frontends for --tvm-audit, and `passes` watches passes and schedules for --tvm-audit-passes.
"""
