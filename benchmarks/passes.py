"""The time of `check_pass`, against plain calls that build and run the module before and after."""

import numpy as np
import tvm
from measuring import finish, interleaved, report
from tvm import relax, te, topi

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.evaluate import evaluate


def tiled(module):
    schedule = tvm.s_tir.Schedule(module)
    _, j, k = schedule.get_loops("T_matmul")
    schedule.reorder(schedule.split(k, [None, 5])[0], j)
    return schedule.mod


def layer():
    shapes = {"x": [8, 16], "w": [16, 16], "b": [16]}
    x, w, b = (relax.Var(name, relax.TensorType(s, "float32")) for name, s in shapes.items())
    builder = relax.BlockBuilder()
    with builder.function("main", [x, w, b]):
        with builder.dataflow():
            scores = relax.op.nn.softmax(relax.op.matmul(x, w) + b)
            result = builder.emit_output(scores + relax.op.nn.relu(relax.op.matmul(x, w)))
        builder.emit_func_output(result)
    return builder.get()


def kernel(*tensors):
    return tvm.IRModule({"main": te.create_prim_func(list(tensors))})


def plain(module, the_pass, shapes):
    for each in (module, the_pass(module)):
        built = tvm.compile(each, "llvm")
        tensors = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]
        is_relax = isinstance(each["main"], relax.Function)
        (relax.VirtualMachine(built, tvm.cpu()) if is_relax else built)["main"](*tensors)


def checked(module, the_pass):
    assert evaluate(Case(module, passes=the_pass, seed="passes"), Settings()).status.matched


a, b = te.placeholder((16, 16), name="a"), te.placeholder((16, 16), name="b")
CASES = {
    "a Relax pass": (layer(), relax.transform.EliminateCommonSubexpr(), [[8, 16], [16, 16], [16]]),
    "a TIR pass": (
        kernel(a, topi.nn.softmax(a)),
        tvm.tirx.transform.CommonSubexprElim(),
        [[16, 16]] * 2,
    ),
    "a schedule": (kernel(a, b, topi.matmul(a, b)), tiled, [[16, 16]] * 3),
}
for name, (module, the_pass, shapes) in CASES.items():
    times = interleaved(
        7,
        plain=lambda: plain(module, the_pass, shapes),  # noqa: B023
        checked=lambda: checked(module, the_pass),  # noqa: B023
    )
    report(f"{name}: check_pass / plain calls", times["checked"] / times["plain"])
finish()
