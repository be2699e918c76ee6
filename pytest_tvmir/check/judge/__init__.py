"""Say whether a difference between TVM and the reference is a fault.

Read `judge` first. It chooses the tolerances for the outputs of one run, and compares what the run
has written to its inputs. `trial` then tries to explain each element that is off, by two rules:

- Rounding: the last digits of the inputs would change the element as much (`rounding`).
- Open results: the format does not settle the element, as after a cast that overflows.

Both are measured on the reference, so that wrong IR cannot excuse itself. The order of equal
elements is open too, but takes another run of TVM to settle (`ties`). `oracle` says what all of
these may ask of a reference.
"""
