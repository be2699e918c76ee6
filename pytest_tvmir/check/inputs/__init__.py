"""The inputs of a check: those of its test, and further ones that every check runs.

The further inputs are the same whether the first ones were given or made. `sources` has the table
of their values, `numbers` the thresholds of the subject and of the reference, and `sizes` the
symbolic sizes. `slots` says which input may take which, and `candidates` lists them all. `further`
asks the reference which are valid, within a budget that is a count of work.
"""
