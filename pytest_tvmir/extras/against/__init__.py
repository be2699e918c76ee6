"""--tvm-against: compare two TVMs, the base and the change, on the same cases.

The change is the TVM in this process. The base is another pytest process, which has its own `tvm`
and runs the same tests. The two meet only as Observations.

A sweep's case goes through three steps, each dearer than the last, and most stop at the first:

1. The base imports it and notes what ran. This is cached, and holds for every patch to that base.
2. If it ran edited code, the change imports it too.
3. If the IR differs, both sides build and run it.

Read `comparing` first, which takes each case through these steps. `plugin` sets up the run.

- What has changed: `patch` finds the files, `edits` the functions, and `users` what depends on
  them. `reach` relates those to what `tracing` has seen a case run.
- The other process: `base` asks, in the terms of `protocol`, and `base_process` answers.
- Which cases to run: `survey` chooses among a sweep's cases, and `search` among their variants.
- One case: `sides` runs it, `observing` reduces each result, and `effects` compares the two.
- The result: `words` fills in the record, and `witness` writes tests that TVM can take.
"""
