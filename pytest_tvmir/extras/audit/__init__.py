"""Check numerically what tests that know nothing of this plugin import into TVM."""
