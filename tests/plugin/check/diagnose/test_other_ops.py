"""One run lists every op of a model that is wrong or unsupported."""

from pathlib import Path

import pytest
import torch
from checks import onnx_model, plant, plant_in_onnx
from tvm import relax

x = torch.tensor([[-2.0, -1.0, 0.5, 3.0]])


def listed(record):
    return [(op["op"].partition(",")[0], op["is_unsupported"]) for op in record.wrong_ops]


def model(x):
    a = torch.tanh(x)
    b = torch.exp(a) + x
    c = torch.sin(b)
    d = torch.special.bessel_j0(c)
    return torch.cos(d) * torch.tanh(d)


@pytest.mark.parametrize(("frontend", "suffix"), [("export", ".default"), ("fx", "")])
def test_three_wrong_ops_and_a_missing_one(check, monkeypatch, frontend, suffix):
    for name in ("tanh", "sin", "cos"):
        plant(monkeypatch, name + suffix, relax.op.abs, frontend)
    record = check.failure(model, x, frontend=frontend)
    names = [name.removeprefix("aten.").removesuffix(suffix) for name, _ in listed(record)]
    assert names == ["special_bessel_j0", "tanh", "sin", "cos"]
    assert [is_missing for _, is_missing in listed(record)] == [True, False, False, False]
    assert record.message.index("first wrong op:") < record.message.index("also wrong op:")
    assert all("test_other_ops.py:" in op["op"] for op in record.wrong_ops)
    assert len({op["repro"] for op in record.wrong_ops}) == 4
    with pytest.raises(AssertionError):
        exec(Path(record.wrong_ops[-1]["repro"]).read_text(), {})


def test_one_call_runs_on_the_values_of_each_op_that_makes_it(check, monkeypatch):
    plant(monkeypatch, "tanh.default", relax.op.negative)
    plant(monkeypatch, "abs.default", lambda v: v)

    def twice(x):
        positive = torch.abs(torch.exp(torch.tanh(x)))
        return torch.abs(positive - 2)

    line = twice.__code__.co_firstlineno + 2
    _, second = check.failure(twice, x).wrong_ops
    assert second["op"].startswith("aten.abs.default")
    assert second["op"].endswith(f":{line}")


def test_right_ops_are_not_listed(check, monkeypatch):
    plant(monkeypatch, "tanh.default", relax.op.abs)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)

        def forward(self, x):
            values, indices = self.norm(self.linear(torch.tanh(x))).max(1)
            return values.reshape(x.shape[0], 1) + indices

    shapes = ({0: torch.export.Dim("batch")},)
    record = check.failure(Net(), x.repeat(3, 1), dynamic_shapes=shapes)
    assert listed(record) == [("aten.tanh.default", False)]


def test_values_that_are_not_finite_neither_hide_a_fault_nor_make_one(check, monkeypatch):
    plant(monkeypatch, "sin.default", relax.op.cos)
    plant(monkeypatch, "_softmax.default", lambda v, *_: relax.op.nn.softmax(v) + relax.const(1.0))

    def masked(x):
        weights = x.sin().masked_fill(x > 2, -torch.inf).softmax(-1)
        return weights, x.relu(), torch.where(x > 0, x.sqrt().relu(), x)

    names = [name.split()[0] for name, _ in listed(check.failure(masked, x))]
    assert names == ["aten.sin.default", "aten._softmax.default"]


def test_an_op_that_works_in_place_is_not_listed_for_that(check, monkeypatch):
    plant(monkeypatch, "tanh", relax.op.abs, "fx")

    def in_place(x):
        return torch.nn.functional.relu(torch.tanh(x), inplace=True)

    assert listed(check.failure(in_place, x, frontend="fx")) == [("tanh", False)]


def test_onnx(check, monkeypatch):
    plant_in_onnx(monkeypatch, "Tanh", relax.op.abs)
    plant_in_onnx(monkeypatch, "Cos", relax.op.sin)
    graph = """(float[2,2] x) => (float[4] y) <int64 zero = {0}, int64[1] axes = {0}> {
        a = Tanh(x)
        shape = Shape(a)
        rows = Gather(shape, zero)
        count = Mul(rows, rows)
        sizes = Unsqueeze(count, axes)
        flat = Reshape(a, sizes)
        det = Det(x)
        b = Add(flat, det)
        y = Cos(b)
    }"""
    record = check.failure(onnx_model(graph), x.reshape(2, 2).numpy())
    assert listed(record) == [("Det", True), ("Tanh", False), ("Cos", False)]


def test_an_unverified_check_lists_what_does_not_convert(check):
    def two_missing(x):
        return torch.special.bessel_j1(torch.special.bessel_j0(x))

    record = check.failure(two_missing, x, unverified="nothing is to run")
    assert [is_missing for _, is_missing in listed(record)] == [True, True]
