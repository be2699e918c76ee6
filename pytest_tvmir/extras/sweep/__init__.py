"""--tvm-sweep: a test for every operator of a suite. Read `plugin` first.

`plugin` makes the tests, and `operators` checks the samples of each against one snapshot. A suite
is a module whose `operators(suite)` returns its operators by name. There are three kinds:

- `onnx` and `opinfo` take a framework's own test cases, and list them with `samples_of`.
- `onnx_variants` and `opinfo_variants` derive further cases from those. See `variants`.
- The modules in `generated` write their own programs, for TVM's passes.

Users' snapshots hold the labels of samples. So a change to a label, to the order of samples or to
the case that a label names makes those snapshots stale.
"""
