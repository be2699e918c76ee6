"""--tvm-watch: run pytest again whenever a test, a snapshot or TVM's Python changes.

The watching process imports torch, which is most of the cost of a short run, and never TVM or a
test. Each round is a fork of it that runs pytest from the start. So nothing is ever reloaded, and
no round leaves anything behind for the next.
"""
