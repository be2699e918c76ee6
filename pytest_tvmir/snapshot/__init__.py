"""The snapshot plugin: the fixture, the markers, the decision on each check, and the files.

`fixture` turns a test's call into a Case, and has it evaluated. `decision` holds the Outcome
against the stored snapshot and the known bugs. `pending` keeps what is to be written until
`lifecycle` has seen the test end well. `run_end` writes the summary and the reports, and prunes.
"""
