"""Find out whether some IR computes what it should. Nothing here knows of pytest or of snapshots.

Every check has a subject, which is the IR under test, and an oracle, which says what the subject
should compute. `verify` runs the subject on the inputs that `inputs` chooses, by way of `running`.
`judge` compares the outputs with the oracle's, and `diagnose` explains the first failure.
"""
