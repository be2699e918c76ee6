"""Find the op or the pass that caused a failure, and write a script that shows it."""
