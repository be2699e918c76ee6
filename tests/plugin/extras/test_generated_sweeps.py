"""The sweeps of generated programs, with faults planted in TVM's real Python."""

import itertools
import random
import re

import pytest
from checkouts import Checkout, checks_in
from pass_modules import run_script
from tvm import relax

from pytest_tvmir.extras.sweep.generated import loop_programs, relax_programs
from pytest_tvmir.extras.sweep.plugin import load_suite
from pytest_tvmir.printer import normal_form

AGAINST = "--tvm-against=main", "--tvm-report=r.json", "--tvm-sweep-samples=1"


def generators(suite):
    return load_suite(suite).operators(suite)


def test_each_program_is_well_formed_and_follows_from_its_label():
    pairs = random.Random(0).sample(list(itertools.product(relax_programs.KINDS, repeat=2)), 100)
    labels = [relax_programs.label_of(pair, 0) for pair in pairs]

    def texts():
        relax_programs.program.cache_clear()
        modules = [
            relax_programs.program(each, relax_programs.features_of(each)) for each in labels
        ]
        modules = [module for module in modules if module is not None]
        assert all(relax.analysis.well_formed(module) is not False for module in modules)
        return [normal_form(module).text for module in modules]

    first = texts()
    assert len(set(first)) > 90
    assert texts() == first


def test_every_gradient_and_every_legalizer_of_the_interpreter_has_a_program():
    found = generators("gradients") | {
        name: each for name, each in generators("passes").items() if name.startswith("LegalizeOps-")
    }
    assert {"tanh", "nn.conv2d", "LegalizeOps-grad.nll_loss_backward"} <= found.keys()
    assert [name for name, each in found.items() if not list(each.samples(each.labels(1)))] == []


def test_a_new_pass_is_swept(monkeypatch):
    monkeypatch.setattr(relax.transform, "Novel", lambda: relax.transform.FuseOps(), raising=False)
    assert "Novel" in generators("passes")


def test_a_simpler_loop_program_is_shorter():
    source = loop_programs.source_of("loops 3")
    lengths = [len(smaller) for smaller in itertools.islice(loop_programs.simpler(source), 20)]
    assert len(lengths) == 20
    assert max(lengths) < len(source)


def test_a_slice_of_each_sweep_is_stored(project):
    ids = "sweep-passes::FuseOps", "sweep-passes::RealizeVDevice", "sweep-gradients::tanh"
    ids += ("sweep-passes::LegalizeOps-nn.conv1d", "sweep-tir::split", "sweep-tir::tirx.UnrollLoop")
    files = [f"snapshots/sweeps/{each[6:].replace('::', '/')}.txt" for each in ids]
    project.bless(*ids, "--tvm-sweep-samples=1").expect(
        "never fired: RealizeVDevice", changed=files
    )
    assert all("# right" in project.read(file) for file in files if "VDevice" not in file)
    project.run(ids[2], "--tvm-sweep-samples=1").expect(passed=1)


def test_a_named_sample_fails_with_a_shrunk_repro(project):
    run = project.run("sweep-tir::loop_partition +schedule 9").expect(
        "first wrong pass: loop_partition(k, [3])", failed=1
    )
    repro = project.path / re.search(r"repro: (.*)", run.output)[1]
    assert re.findall(r"sch\.(?!get|mod)(\w+)", repro.read_text()) == ["loop_partition"]
    assert "Not equal to tolerance" in run_script(repro).stderr
    project.run("sweep-tir::splt").expect("Did you mean sweep-tir::split?")
    project.run("sweep-gradients::tanh +nonsense").expect("has no sample 'nonsense'", failed=1)


@pytest.mark.parametrize(
    ("file", "old", "new", "test", "culprit"),
    [
        pytest.param(
            "relax/op/_op_gradient.py",
            "(one - orig_var * orig_var)",
            "(one + orig_var * orig_var)",
            "tanh",
            "Gradient",
            id="a gradient",
        ),
        pytest.param(
            "relax/transform/legalize_ops/grad.py",
            "-all_weights",
            "all_weights",
            "nll_loss",
            "LegalizeOps",
            id="a legalizer",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "relax/transform/fuse_transpose_matmul.py",
            "(dtype) * b(*b_indices)",
            "(dtype) + b(*b_indices)",
            "FuseTransposeMatmul",
            "FuseTransposeMatmul",
            id="a pass",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_bare_command_finds_a_fault_in_the_compiler(project, file, old, new, test, culprit):
    Checkout(project, ".", part="").replace(file, old, new)
    run = project.run(*AGAINST, "-k", test, "-x", fresh=True)
    run.expect("1 broken", "witness: ", changed=["r.json"])
    assert "opinfo" not in run.output
    (broken,) = (check for check in checks_in(project).values() if check["effect"] == "broken")
    assert broken["first_wrong_pass"] == culprit
