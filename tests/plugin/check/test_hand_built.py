import numpy as np
import pytest
import torch
import tvm
from building import Tensor, module_of, size
from tvm import relax, te
from tvm.relax import op
from tvm.relax.frontend import nn

from pytest_tvmir import NumericsError, SourceError

x = np.arange(4, dtype="float32")
subtract = module_of(lambda _, x, y: op.subtract(x, y), [4], [4])


@pytest.mark.parametrize(
    "ir",
    [
        subtract,
        subtract["main"],
        subtract["main"].without_attr("global_symbol"),
        subtract["main"].with_attr("global_symbol", "forward"),
        op.subtract(*subtract["main"].params),
    ],
)
def test_forms_of_relax(check, ir):
    assert check.passes(ir, x, kwargs={"y": torch.ones(4)}, reference=lambda x, y: x - 1)
    assert check.passes(ir, reference=np.subtract)
    with pytest.raises(NumericsError):
        check(ir, x, x, reference=np.add)


def test_neither_reference_nor_unverified(check):
    with pytest.raises(ValueError, match=r"Pass reference= .* or unverified="):
        check(subtract, x, x)
    assert check(subtract, unverified="needs no inputs").ops == ["relax.subtract"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([x], r"takes 2 \(x, y\) and got 1 positional"),
        ([x, x, x], "got 3 positional"),
        ([x, x[:3]], r"input y is float32 \(3,\), but must be a tensor of float32 of sizes \[4\]"),
        ([x, x.astype("float64")], "input y is float64"),
        ([x, "text"], "input y is a str"),
    ],
)
def test_inputs_that_do_not_fit(check, inputs, cause):
    with pytest.raises(SourceError, match=cause):
        check(subtract, *inputs, reference=x)


def test_tuples_shapes_and_scalars(check):
    n = size()
    pair = relax.Var("pair", relax.TupleType([Tensor([4], "float32")] * 2))
    shape, count = (
        relax.Var("shape", relax.ShapeType([n, 2])),
        relax.Var("k", tvm.ir.PrimType("int64")),
    )
    function = relax.Function([pair, shape, count], relax.Tuple([pair[1], shape, count]))
    module = relax.transform.Normalize()(tvm.IRModule({"main": function}))
    assert check.passes(module, (x, -x), (5, 2), 7, reference=[-x, np.array([5, 2]), 7])


def test_which_function_to_run(check):
    two = tvm.IRModule({n: subtract["main"].with_attr("global_symbol", n) for n in "ab"})
    with pytest.raises(ValueError, match="cannot tell which function to run among a, b"):
        check(two, x, x, reference=x)


def test_a_prim_func_with_or_without_its_output_buffers(check):
    a = te.placeholder((te.var("n"),), name="a")
    doubled = te.compute((a.shape[0] * 2,), lambda i: a[i // 2])
    function = te.create_prim_func([a, doubled])
    assert check.passes(function, x, reference=lambda a: a.repeat(2), more_inputs=[(x[:1],)])
    assert check.passes(function, x, np.ones(8, "float32"), reference=x.repeat(2))
    assert check(function, reference=lambda a: a.repeat(2)).outputs[0].shape == (6,)


def test_the_result_of_export_tvm(check):
    layer, weight = nn.Linear(4, 2, bias=False), np.arange(8, dtype="float32").reshape(2, 4)
    spec = {"forward": {"x": nn.spec.Tensor([1, 4], "float32")}}
    assert check.passes(layer.export_tvm(spec), x[None], weight, reference=lambda x, w: x @ w.T)
    layer.weight.data = weight
    assert check.passes(layer.export_tvm(spec), x[None], reference=lambda x: x @ weight.T)


def test_without_relay_a_relay_check_is_skipped(project):
    project.test("def test_a(tvmir): tvmir.check(torch.relu, x, frontend='relay-torch')")
    project.bless().expect("needs Relay, which this TVM lacks", skipped=1)
