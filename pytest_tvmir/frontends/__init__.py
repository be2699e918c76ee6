"""From a model to IR, and to the outputs that the IR should give."""
