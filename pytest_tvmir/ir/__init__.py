"""Everything that touches TVM's IR: printing, building and running."""
