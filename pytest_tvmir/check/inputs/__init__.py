"""The inputs of a check: those of its test, and further ones that every check runs.

`samples` holds them, each with the outputs that the oracle expects. Read `further` first: it asks
the oracle about candidates, and adds the valid ones until a budget of work is spent. The budget is
a count and not a time, so every machine runs the same inputs.

- `kinds` lists the candidates in the first shapes. To add a kind, add it to `other_values` there.
- `sources` has the functions that fill one array, such as `between`.
- `slots` knows which argument may take which values, so that an index stays within its table.
- `sizes` chooses other lengths for the symbolic sizes.
- `probes` tries many more inputs, for --tvm-probe.
"""
