"""Edits that only a variant shows, and the tests that are written for them."""

import os
import subprocess
import sys

import pytest
from checkouts import Checkout, checks_in

ONNX = "relax/frontend/onnx/onnx_frontend.py"
EXPORT = "relax/frontend/torch/exported_program_translator.py"
AGAINST = "--tvm-against=main", "--tvm-report=r.json", "--tvm-sweep-samples=1"
ONLY = """
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.name in {names}]
"""
TVMS_LINT = "--isolated", "--no-cache", "--line-length=100", "--target-version=py310"


@pytest.fixture
def checkout(project):
    return Checkout(project, ".")


@pytest.mark.slow
def test_a_wrong_edit_for_constants_is_broken_and_gets_a_test_for_tvm(project, checkout):
    checkout.replace(ONNX, "numpy_op = _np.subtract", "numpy_op = _np.add")
    project.write("conftest.py", ONLY.format(names=("sub_example", "Sub")))
    project.run(*AGAINST, fresh=True).expect(
        "searched 160 variants of 1 operator",
        "more variants with this effect",
        "changed code that it ran: Sub.numpy_op = _np.add (",
        passed=1,
        failed=1,
        changed=["r.json"],
    )
    checks = checks_in(project)
    assert checks["sub_example"]["effect"] == "none"
    (broken,) = (check for check in checks.values() if check["effect"] == "broken")
    assert broken["name"].count(";") == 1
    text = project.read(broken["witness"])
    assert text.startswith("# Licensed to the Apache Software Foundation")
    assert "tvmir" not in text
    rules = "--select=E,F,I,UP,RUF", "--config=lint.isort.known-first-party=['tvm']"
    for command in (("check", *rules), ("format", "--check")):
        ruff = [sys.executable, "-m", "ruff", *command, *TVMS_LINT, "-"]
        subprocess.run(ruff, input=text, text=True, check=True, env=os.environ)
    project.write("conftest.py", "")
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
    project.write("conftest.py", ONLY.format(names=("select",)))
    project.run(*AGAINST, "--tvm-sweep=opinfo-variants", fresh=True).expect(
        "(NumericsError -> right)", "(right -> ConversionError)", failed=1, changed=["r.json"]
    )
    by_effect = {check["effect"]: check for check in checks_in(project).values()}
    assert "dynamic" in by_effect["broken"]["name"]
    assert "Dim.AUTO" in project.read(by_effect["broken"]["witness"])
    assert "aten.select" in project.read(by_effect["fixed"]["witness"])
