"""--tvm-against: compare two TVMs, the base and the change, on the same cases.

The change is the TVM in this process. The base is another pytest process, which has its own `tvm`
and runs the same tests. The two meet only as Observations, by the id of a test and the name of a
check. A sweep runs an operator on the change only if, on the base, it reached changed code.
"""
