"""Find out whether some IR computes what it should. Nothing here knows of pytest or of snapshots.

Every check has a subject, which is the IR under test (`subjects`), and an oracle, which says what
the subject should compute (`references`). Read `verify` first: it leads from these to a status.

1. `inputs` adds further inputs to those of the test. `dictionary` tells it which are worth trying.
2. `harness` runs the subject on them, by way of `running`. `interpreted` runs it without a build.
3. `judge` compares the outputs with the oracle's.
4. `diagnose` finds the op or the pass behind the first failure, and writes a repro.
"""
