"""The samples that a check runs: given by the test, made from the signature, or probed."""
