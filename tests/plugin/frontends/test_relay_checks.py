"""Importing, transforming and running Relay."""

import os

import numpy as np
import onnx.parser
import pytest
import torch
import tvm
from torch import nn

from pytest_tvmir import ConversionError, NumericsError, SourceError

relay = pytest.importorskip("tvm.relay")
x = torch.arange(4.0)


def test_threshold_as_relu_is_caught_and_cannot_be_blessed(project):
    test = """
        from tvm import relay
        def test_a(tvmir, monkeypatch):
            converter = relay.frontend.pytorch.PyTorchOpConverter
            if {planted}:
                monkeypatch.setattr(converter, "threshold", lambda _, args, __: relay.nn.relu(args[0]))
            tvmir.check(torch.nn.Threshold(1.0, 3.0), torch.tensor([[-1.0, 2.0]]), frontend="relay-torch")
    """
    project.test(test.format(planted=False))
    project.bless().expect(passed=1, changed=["snapshots/test_a/test_a.txt"])
    project.test(test.format(planted=True))
    project.bless().expect(
        "NumericsError: output 0 on llvm differs from PyTorch (relay-torch frontend)",
        "worst at [0, 0]: 0.0, expected 3.0",
        "-    where: f32[1, 2] = relay.where(",
        "+    relu: f32[1, 2] = relay.nn.relu(input)",
        failed=1,
    )


@pytest.mark.parametrize(
    "script", [torch.jit.script, lambda model: torch.jit.trace(model, x[None])]
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_goes_to_relay(check, script):
    assert "relay.nn.dense" in check(script(nn.Linear(4, 2)), x[None]).ir


def test_unused_and_reordered_inputs(check):
    assert check.passes(lambda a, b, c: (c - a, a), x, x, -x, frontend="relay-torch")


def test_onnx_weights_left_as_parameters_and_a_real_bug(check):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        pool (float[1, 1, 4] x) => (float[1, 1, 2] y) <float[1] gain = {2}> {
            scaled = Mul(gain, x)
            y = LpPool <kernel_shape = [2], strides = [2], p = 3> (scaled)
        }
    """)
    arguments = {"frontend": "relay-onnx", "options": {"freeze_params": False}}
    assert "gain: f32[1]" in check(model, x.reshape(1, 1, 4), further_inputs=False, **arguments).ir
    with pytest.raises(NumericsError, match="differs from onnxruntime"):
        check(model, x.reshape(1, 1, 4) - 2.5, **arguments)
    assert not hasattr(onnx, "mapping")


@pytest.mark.parametrize(("rows", "executor"), [(2, "graph"), (relay.Any(), "vm")])
def test_the_executor_fits_the_program_and_stays_offline(
    check, monkeypatch, caplog, rows, executor
):
    used = []
    for name, owner, function in (("graph", relay, "build"), ("vm", relay.vm, "compile")):

        def spy(*arguments, name=name, real=getattr(owner, function)):  # noqa: B008
            used.append((name, os.environ.get("TOPHUB_LOCATION")))
            return real(*arguments)

        monkeypatch.setattr(owner, function, spy)
    dense = relay.nn.dense(relay.var("a", shape=(rows, 4)), relay.var("b", shape=(3, 4)))
    check(dense, reference=lambda a, b: a @ b.T, tvm_isolate="none")
    assert (used, caplog.text) == ([(executor, "NONE")], "")
    assert "TOPHUB_LOCATION" not in os.environ


def test_an_ill_typed_module(check):
    wrong = relay.var("a", shape=(2,)) + relay.var("b", shape=(3,))
    with pytest.raises(ConversionError, match="well formed"):
        check(wrong, unverified="a test")


def test_a_tuple_parameter_and_bfloat16(check):
    ty = relay.TensorType((4,), "bfloat16")
    pair = relay.var("pair", relay.TupleType([ty, ty]))
    second = relay.TupleGetItem(pair, 1)
    assert check.passes(second, (x.bfloat16(), -x.bfloat16()), reference=lambda p: p[1])


def test_sizes_without_names_are_made_to_agree_if_they_must(check):
    a, b = (relay.var(name, shape=(relay.Any(),)) for name in "ab")
    assert check.passes(a + b, reference=np.add)


def test_a_sequential_skips_what_a_list_runs(check):
    image, weight = relay.var("x", shape=(1, 2, 3, 3)), relay.var("w", shape=(4, 2, 2, 2))
    conv = relay.nn.conv2d(image, weight, channels=4, kernel_size=(2, 2))
    convert = relay.transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]})
    assert "layout_transform" in check(conv, passes=[convert]).ops
    check(conv, passes=tvm.transform.Sequential([convert]))
    assert check.snapshot.startswith("# skipped: ConvertLayout (its opt level is 3")
    with tvm.transform.PassContext(opt_level=3):
        assert "layout_transform" in check(conv, passes=tvm.transform.Sequential([convert])).ops


def test_the_reference_is_built_without_the_pass_under_test(check):
    ran = []

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module, info):
            ran.append(info.name)

    a = relay.var("a", shape=(2,))
    with tvm.transform.PassContext(instruments=[Watch()]):
        check(a + a, reference=lambda a: a + a, tvm_isolate="none")
        in_one_build = ran.count("SimplifyExpr")
        ran.clear()
        check(a + a, passes=relay.transform.SimplifyExpr(), tvm_isolate="none")
    assert ran.count("SimplifyExpr") == 1 + in_one_build > 1


def test_a_pass_that_the_build_needs(check):
    with pytest.raises(SourceError, match="cannot do without FuseOps"):
        check(relay.exp(relay.var("a", shape=(2,))), passes=relay.transform.FuseOps())
