"""Find the op that is at fault, and write a repro."""
