"""Edits that only a variant shows, and the tests that are written for them."""

import os
import subprocess
import sys

import pytest
from checkouts import Checkout, checks_in

from pytest_tvmir.extras.sweep.operators import valid_among
from pytest_tvmir.extras.sweep.plugin import load_suite
from pytest_tvmir.extras.sweep.variants import Variant

ONNX = "relax/frontend/onnx/onnx_frontend.py"
EXPORT = "relax/frontend/torch/exported_program_translator.py"
AGAINST = "--tvm-against=main", "--tvm-report=r.json", "--tvm-sweep-samples=1"
TVMS_LINT = "--isolated", "--no-cache", "--line-length=100", "--target-version=py310"


@pytest.fixture
def checkout(project):
    return Checkout(project, ".")


@pytest.mark.slow
def test_a_wrong_edit_for_constants_is_broken_and_gets_a_test_for_tvm(project, checkout):
    checkout.replace(ONNX, "numpy_op = _np.subtract", "numpy_op = _np.add")
    ids = "sweep-onnx::sub_example", "sweep-onnx-variants::Sub"
    project.run(*AGAINST, *ids, "--cache-clear", "--cov", fresh=True).expect(
        "searched 160 variants of 1 operator",
        "more variants with this effect",
        "changed code that it ran: Sub.numpy_op = _np.add (",
        "--cov measures nothing",
        passed=1,
        failed=1,
        changed=["r.json", ".coverage"],
    )
    assert any(project.path.glob(".pytest_cache/d/tvmir-against/*/*.gz"))
    checks = checks_in(project)
    assert checks["sub_example"]["effect"] == "none"
    broken = next(check for check in checks.values() if check["effect"] == "broken")
    assert broken["name"].count(";") == 1
    text = project.read(broken["witness"])
    (test,) = (part for part in text.split("\n\n\n") if f"def {broken['witness_test']}(" in part)
    assert len(test.splitlines()) <= 22
    assert text.startswith("# Licensed to the Apache Software Foundation")
    assert "tvmir" not in text
    rules = "--select=E,F,I,UP,RUF", "--config=lint.isort.known-first-party=['tvm']"
    for command in (("check", *rules), ("format", "--check")):
        ruff = [sys.executable, "-m", "ruff", *command, *TVMS_LINT, "-"]
        subprocess.run(ruff, input=text, text=True, check=True, env=os.environ)
    printed_id = f"{broken['test']} +{broken['name']}"
    project.run(*AGAINST, printed_id, fresh=True).expect(
        "searched 1 variant of 1 operator", failed=1, changed=["r.json"]
    )
    project.write("test_witness.py", text)
    project.run("test_witness.py", "--tvm-overlay=.", fresh=True).expect("Mismatch", failed=1)
    project.run("test_witness.py", "-p", "no:tvmir").expect(passed=1)


@pytest.mark.slow
def test_a_half_right_fix_is_both_fixed_and_broken(project, checkout):
    checkout.replace(
        EXPORT,
        'index = relax.const(node.args[2], "int64")',
        'index = relax.const(node.args[2] % int(self.shape_of(x)[dim]), "int64")',
    )
    project.run(*AGAINST, "sweep-opinfo-variants::select", fresh=True).expect(
        "(NumericsError -> right)", "(right -> ConversionError)", failed=1, changed=["r.json"]
    )
    by_effect = {check["effect"]: check for check in checks_in(project).values()}
    assert "dynamic" in by_effect["broken"]["name"]
    assert "Dim.AUTO" in project.read(by_effect["broken"]["witness"])
    assert "aten.select" in project.read(by_effect["fixed"]["witness"])


def test_a_new_converter_that_is_wrong_for_zeros_fails_the_run(project, checkout):
    converter = """
class Normalized(OnnxOpConverter):
    @classmethod
    def _impl_v1(cls, bb, inputs, attr, params):
        x, axis = inputs[0], attr.get("axis", -1)
        return x / relax.op.sqrt(relax.op.sum(x * x, axis, keepdims=True))
"""
    checkout.replace(ONNX, "\nclass Acos(", f"{converter}\n\nclass Acos(")
    checkout.replace(ONNX, '"Xor": Xor,', '"Xor": Xor, "LpNormalization": Normalized,')
    chosen = "(LpNormalization and l2 and not variants) or acosh_example"
    project.run(*AGAINST, "--tvm-sweep=onnx", "-k", chosen, fresh=True).expect(
        "1 fixed, 1 broken, 0 still wrong, 0 changed, 1 with no effect; 3 of 3 edits ran",
        "broken: sweep-onnx::l2normalization_axis_0 (unsupported -> NumericsError)",
        "nan, expected 0",
        "not run again, as they reach no changed code: 1 of 3 cases",
        failed=1,
        passed=2,
        changed=["r.json"],
    )


@pytest.mark.slow
def test_a_case_that_a_fix_leaves_wrong_is_named(project, checkout):
    base = "relax/frontend/torch/base_fx_graph_translator.py"
    old = "lhs, rhs = promote_binary_op_args(lhs, rhs)\n"
    checkout.replace(base, old, f"{old}                lhs = lhs if node else None\n")
    project.run(*AGAINST, "sweep-opinfo-fx::add", "--tvm-sweep-samples=3", fresh=True).expect(
        "still wrong: sweep-opinfo-fx::add +", "alpha=", passed=1, changed=["r.json"]
    )


@pytest.mark.parametrize(
    ("suite", "key"),
    [
        ("onnx-variants", "MaxRoiPool"),
        ("onnx-variants", "Scaler"),
        ("opinfo-variants", "glu.default"),
    ],
)
def test_an_operator_with_no_case_gets_some_from_its_schema(suite, key):
    found = load_suite(suite).from_schemas([key, "NoSuchOperator"], {})
    assert list(found) == [key] * (key != "Scaler")  # That one is of another domain.
    for variants in found.values():
        origins = list(map(Variant, variants.origins))
        assert origins
        assert list(valid_among(origins, variants, 10)) == origins
