"""From a failure to the op or the pass that is at fault, and to a script that shows it."""
