"""Say whether a difference between TVM and the reference is a fault.

Two rules can explain one, and both are measured on the reference, so that wrong IR cannot excuse
itself. `rounding` allows what the last digits of the inputs would change. `open_results` and `ties`
leave out what the format does not settle. `trial` applies both to one run, `judge` chooses the
tolerances, and `effects` compares what a call writes.
"""
