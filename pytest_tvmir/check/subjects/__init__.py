"""The things under test: an imported model, hand-built IR, or the result of passes."""
