"""The inputs of a check: those of its test, and further ones that every check runs.

The further inputs are the same whether the first ones were given or made. `sources` has the table
of their values, `numbers` adds the thresholds of the subject and of the reference, and `sizes`
varies the symbolic sizes. `further` asks the reference which of them are valid, within a budget
that is a count of work.
"""
