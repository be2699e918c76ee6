"""From a Case to an Outcome. Nothing here knows of pytest or of snapshots.

Every check has a subject, which is the IR under test, and an oracle, which says what the subject
should compute. `verify` runs the subject on some inputs and compares it with the oracle.
"""
