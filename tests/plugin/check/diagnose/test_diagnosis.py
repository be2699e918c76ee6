"""The first wrong op, and the repro."""

import collections
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from checks import onnx_model, plant
from projects import release_folder
from torch import nn
from tvm import relax
from tvm.relax import op
from tvm.relax.frontend.onnx import onnx_frontend

from pytest_tvmir import BuildError, ConversionError, CrashError, ExecutionError, NumericsError
from pytest_tvmir.frontends.torch.export import ExportGraph
from pytest_tvmir.tensors.literals import literal

x = torch.arange(12.0).reshape(3, 4) / 4 - 1


def chain(x):
    x = torch.sin(x)
    for _ in range(6):
        x = x * 0.75 + 0.25
    x = torch.tanh(x)
    first, second = x.chunk(2, dim=1)
    return torch.exp(first - second)


def line_of(text):
    with open(__file__) as file:
        return next(number for number, line in enumerate(file, 1) if text in line)


@pytest.mark.parametrize("frontend", ["export", "fx"])
@pytest.mark.parametrize("name", ["sin", "tanh", "exp"], ids=["first", "middle", "last"])
def test_a_planted_fault_is_named(check, monkeypatch, frontend, name):
    key = f"{name}.default" if frontend == "export" else name
    plant(monkeypatch, key, op.cos, frontend)
    failure = check.failure(chain, x, frontend=frontend)
    place = rf"from \S*test_diagnosis.py:{line_of(f'torch.{name}(')}"
    pattern = rf"(aten\.)?{key}, {place}, converted by planted \(\S*checks.py:\d+\)"
    assert re.fullmatch(pattern, failure.first_wrong_op)
    assert re.findall(
        r" torch\.(?!nn)(?:ops\.aten\.)?(\w+)[.(]", check.repro.split("model =")[0]
    ) == [name]


@pytest.mark.parametrize(
    ("emit", "error"),
    [
        (lambda a: 1 / 0, ConversionError),
        (op.flatten, ConversionError),  # It converts, and the chunk after it does not.
        (lambda a: op.call_pure_packed("no.such", a, ty_args=a.ty), ExecutionError),
        (lambda a: op.take(a, relax.const([2**40] * 3, "int64"), 0), CrashError),
    ],
)
def test_so_is_one_that_stops_the_import_or_the_run(check, monkeypatch, emit, error):
    plant(monkeypatch, "tanh.default", emit)
    with pytest.raises(error, match=r"first wrong op: aten\.tanh\.default"):
        check(chain, x)


def test_real_bugs_with_their_real_converters(check):
    details = check.failure(lambda a: F.selu(a + 1) * 2, x).message
    assert re.search(
        r"aten.elu.default \(decomposed from aten.selu.default\), from .*, "
        r"converted by _elu \(\S*base_fx_graph_translator.py:\d+\)",
        details,
    )
    shuffle = nn.Sequential(nn.ReLU(), nn.PixelShuffle(2), nn.ReLU())
    with pytest.raises(BuildError, match=r"wrong op: nn.PixelShuffle \(1\).*_pixel_shuffle_module"):
        check(shuffle, x.reshape(1, 4, 1, 3), frontend="fx")
    with pytest.raises(ConversionError, match=r"op: aten.lgamma.default, .* has no converter"):
        check(lambda a: torch.lgamma(a + 2).sin(), x)


@pytest.mark.parametrize("name", ["normalize", "operand", "empty"])
def test_a_layers_name_does_not_move_the_blame(check, name):
    layers = {name: nn.AvgPool2d(2, divisor_override=1), "relu": nn.ReLU()}
    model = nn.Sequential(collections.OrderedDict(layers))
    failure = check.failure(model, x.reshape(1, 1, 3, 4) + 2, frontend="fx")
    assert failure.first_wrong_op.startswith(f"nn.AvgPool2d ({name})")


def test_the_sample_that_failed_is_the_one_that_is_searched(check):
    numbers, more = torch.tensor([4, 6]), [(torch.tensor([2, 3]),)] * 10 + [(torch.tensor([2, 0]),)]
    failure = check.failure(
        lambda a: (numbers + 0) / a, numbers, more_inputs=more, reference=lambda a: a * 0 + 1
    )
    assert (failure.error, "for more_inputs[10]" in failure.message) == ("CrashError", True)
    assert failure.first_wrong_op.startswith("aten.div")


def test_an_item_of_a_tuple_is_blamed_on_the_op_that_made_it(check, monkeypatch):
    plant(monkeypatch, "split_with_sizes.default", lambda a, *_: op.split(op.negative(a), 2, 1))
    assert "first wrong op: aten.split_with_sizes" in check.failure(chain, x).message


@pytest.mark.parametrize("name", ["Sin", "Tanh", "Exp"])
def test_onnx(check, monkeypatch, name):
    model = onnx_model("""(float[n, 4] x) => (float[n, 2, 2] y) <int64[3] sizes = {0, 2, 2}> {
        a = Sin(x) b = Reshape(a, sizes) c = Tanh(b) d = Add(b, c) y = Exp(d)
    }""")
    fault = classmethod(lambda cls, builder, inputs, attributes, params: op.cos(inputs[0]))
    converter = getattr(onnx_frontend, name)
    for version in [attribute for attribute in dir(converter) if attribute.startswith("_impl_v")]:
        monkeypatch.setattr(converter, version, fault)
    failure = check.failure(model, x)
    assert re.match(rf"{name}, from node \d.*test_diagnosis.py", failure.first_wrong_op)
    assert re.findall(r"= (\w+) \(", check.repro) == [name]


def test_drift_is_told_from_a_fault(check):
    def chaotic(a):
        for _ in range(16):
            a = torch.sin(a * 7)
        return a

    advice = check.failure(chaotic, x / 3, rtol=1e-4).message
    assert "Every op is right alone" in advice
    assert check.passes(chaotic, x / 3, atol=float(re.search(r"atol=(\S+)\.(\n|$)", advice)[1]))


def test_a_wrong_reference_blames_no_op(check):
    failure = check.failure(chain, x, reference=lambda a: chain(a) + 1)
    assert ("look at reference=" in failure.message, failure.repro) == (True, None)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (os.abort, "SIGABRT"),
        (lambda: time.sleep(600), "time limit"),
    ],
)
def test_trouble_in_the_search_does_not_hide_the_failure(check, monkeypatch, trouble, cause):
    monkeypatch.setattr(ExportGraph, "replay", lambda *_: trouble())
    with pytest.raises(NumericsError, match=f"(?s)values differ.*search .* stopped.*{cause}"):
        check(F.selu, x, tvm_timeout=5)


@pytest.mark.parametrize("frontend", ["export", "fx"])
def test_large_inputs_become_small_ones(check, frontend):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AvgPool2d(2, divisor_override=3))
    check.failure(model, torch.rand(2, 3, 40, 40), frontend=frontend)
    repro = check.repro
    assert (bool(re.search(r"aten.conv|Conv2d", repro)), "torch.tensor([[[[" in repro) == (
        False,
        True,
    )
    assert len(repro) < 3000


@pytest.mark.slow
def test_a_repro_fails_on_the_release_with_the_bug_and_passes_on_the_next(project):
    awkward = '"""\nimport os; os.mkdir("pwned") # coding: utf-7 \\'
    project.test(f"""
        import onnx.parser
        @pytest.mark.parametrize("_", [0], ids=[{awkward!r}])
        def test_torch(tvmir, _):
            tvmir.check(lambda x: (x + 1).split(6), torch.arange(10.0), frontend="fx")
        def test_onnx(tvmir):
            tvmir.check(onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 18]>
                g (int64[3] x) => (int64[3] y) <int64[3] a = {{-4, 2, 9}}, int64 b = {{0}}>
                {{ c = Max(a, b) y = Add(x, c) }}'''))
    """)
    output = project.run(release="0.26").expect(failed=2).output
    paths = re.findall(r"^E +repro: (.*)", output, re.MULTILINE)
    assert len(paths) == 2
    for path in paths:
        assert "pytest_tvmir" not in project.read(path)
        assert "# Seen with TVM 0.26.0 and torch 2." in project.read(path)
        results = [
            subprocess.run(
                [sys.executable, path],
                cwd=project.path,
                env={**os.environ, "PYTHONPATH": str(release_folder(release))},
                capture_output=True,
                text=True,
            )
            for release in ("0.26", "0.27")
        ]
        assert ("AssertionError" in results[0].stderr, results[1].returncode) == (True, 0)
    assert not (project.path / "pwned").exists()


def test_literals_are_exact():
    rng = np.random.default_rng(0)
    for dtype in ["float16", "float32", "float64", "int64", "uint8"] * 10:
        array = (
            rng.integers(0, 256, 6 * np.dtype(dtype).itemsize, "uint8").view(dtype).reshape(2, 3)
        )
        np.testing.assert_array_equal(eval(literal(array, "np")), array, strict=True)
        np.testing.assert_array_equal(eval(literal(array, "torch")).numpy(), array, strict=True)


def test_a_fault_in_no_op_still_gets_a_repro(check):
    complex_input = check.failure(torch.neg, x.cfloat(), unverified="a test")
    assert "it fails with the inputs alone" in complex_input.message
    check.failure(torch.linalg.inv, torch.eye(2))
    assert "linalg_inv" in check.repro


def test_a_decomposition_that_raises_is_torchs_fault(check):
    failure = check.failure(torch.take, x[0, 0], torch.tensor(0))
    assert (failure.error, failure.message[:22]) == ("SourceError", "torch cannot decompose")
