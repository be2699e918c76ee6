"""Each kind of fault, as TVM really has it, gets its own verdict."""

import numpy as np
import pytest
import torch
import tvm
from pass_modules import graph, run_script
from torch.export import Dim
from tvm import relax

from pytest_tvmir import BuildError, ConversionError, CrashError, NumericsError

x = torch.arange(6.0).reshape(2, 3) - 2
ALWAYS = (99, 0)


def by_size(x):
    return torch.cond(x.shape[0] > 4, lambda t: t * 2, lambda t: t * 3, (x,))


# The first release without the bug, the error and its text, the model, its inputs and arguments.
BUGS = {
    "dtype": (
        (0, 27),
        NumericsError,
        "dtype float32, expected float64",
        lambda x: x.mean(1, dtype=torch.float64),
        [x],
        {},
    ),
    "shape": (
        (0, 27),
        NumericsError,
        r"expected \(4, 1, 3\)",
        lambda x: x.expand(4, -1, 3),
        [x[:1]],
        {},
    ),
    "count": (
        ALWAYS,
        NumericsError,
        "4 outputs, expected 3",
        lambda x: x.chunk(4),
        [x.flatten()],
        {"frontend": "fx"},
    ),
    "overflow": (
        (0, 27),
        NumericsError,
        "inf, expected",
        lambda x: torch.round(x, decimals=3),
        [x.half() * 50],
        {"frontend": "fx"},
    ),
    "nan": (
        ALWAYS,
        NumericsError,
        "0.0, expected nan",
        torch.relu,
        [torch.tensor([1, torch.nan])],
        {},
    ),
    "branch": (
        (0, 27),
        NumericsError,
        "values differ",
        by_size,
        [x],
        {"dynamic_shapes": ({0: Dim("n", max=9)},)},
    ),
    "unsupported": (
        (0, 27),
        ConversionError,
        "diagonal",
        lambda x: torch.einsum("ii->i", x),
        [x[:, :2]],
        {},
    ),
    "importer": (ALWAYS, ConversionError, "int32", lambda x: x // 2, [x.long()], {}),
    "build": ((0, 26), BuildError, "building for llvm failed", torch.masked_select, [x, x > 0], {}),
    "signal": (
        ALWAYS,
        CrashError,
        "SIGFPE while running on llvm",
        torch.div,
        [x.long(), x.long()],
        {},
    ),
}


@pytest.mark.parametrize("kind", BUGS)
def test_verdict(check, kind, release):
    fixed_in, error, text, model, inputs, arguments = BUGS[kind]
    if release >= fixed_in:
        assert check.passes(model, *inputs, **arguments)
    else:
        with pytest.raises(error, match=text):
            check(model, *inputs, **arguments)


@pytest.mark.parametrize("isolate", ["run", "all", "none"])
def test_an_importer_that_never_ends(check, isolate):
    with pytest.raises(CrashError, match=r"timed out while importing.*time limit of 1 s"):
        check(lambda x: x**2_000_000_001, x.long().sign(), tvm_isolate=isolate, tvm_timeout=1)


def test_an_object_that_is_killed_twice(check, release):
    """This is apache/tvm#20200, which only the VM's compiled mode shows."""
    module = graph(lambda _, x: relax.op.exp(relax.op.negative(x)), x=[3, 4])
    pipeline = relax.get_default_pipeline(tvm.target.Target("llvm"))
    passes = [pipeline, relax.transform.KillAfterLastUse()]
    arguments = {"passes": passes, "reference": lambda x: np.exp(-x)}
    assert check.passes(module, **arguments)
    if release >= (0, 27):
        assert check.passes(module, **arguments, exec_mode="compiled")
    else:
        record = check.failure(module, **arguments, exec_mode="compiled")
        assert record.error == "BuildError"
        assert "anylist_getitem" in run_script(record.repro).stderr
