"""In a checkout, a run on another TVM's Python says nothing about the edits."""

import pytest
from checkouts import Checkout

TESTS = """
def test_other(): pass
def test_a(tvmir): tvmir.check(torch.neg, x, frontend="fx")
"""
SNAPSHOT = "snapshots/test_a/test_a.txt"
CONVERTER = "relax/frontend/torch/fx_translator.py"
LEGALIZER = "relax/transform/legalize_ops/unary.py"


@pytest.fixture
def checkout(project):
    project.test(TESTS)
    return Checkout(project, ".", "relax")


def test_a_checkout_without_edits_runs(project, checkout):
    project.write("python/tvm/notes.md", "no source")
    project.bless("test_a.py").expect(passed=2, changed=[SNAPSHOT])


@pytest.mark.parametrize("is_committed", [False, True])
def test_an_edited_converter_stops_the_run(project, checkout, is_committed):
    checkout.git("checkout", "-qb", "patch")
    checkout.append(CONVERTER, "EDITED = True\n")
    if is_committed:
        checkout.commit()
    run = project.bless("test_a.py").expect(f"python/tvm/{CONVERTER}", "pass --tvm-overlay=")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    project.run("test_a.py", "-k", "other").expect(passed=1)
    project.bless("test_a.py", "--tvm-overlay=.").expect(passed=2, changed=[SNAPSHOT])


def test_the_commits_of_a_release_are_no_edits(project, checkout):
    checkout.git("checkout", "-qb", "release")
    checkout.append(LEGALIZER, "RELEASED = True\n")
    checkout.commit()
    checkout.git("tag", "v9.0.0")
    project.bless("test_a.py", "--tvm-overlay=.").expect(passed=2, changed=[SNAPSHOT])


def test_the_overlay_does_not_load_a_legalizer(project, checkout):
    checkout.append(LEGALIZER, "EDITED = True\n")
    project.write("python/tvm/relax/new.py", "")
    run = project.bless("test_a.py", "--tvm-overlay=.")
    run.expect(LEGALIZER, "relax/new.py", "TVM_LIBRARY_PATH=", "PYTHONPATH=")
    assert run.ret == pytest.ExitCode.USAGE_ERROR


def test_the_marker_selects_the_tests_that_use_the_fixture(project):
    project.test(f"""{TESTS}
@pytest.fixture
def indirect(tvmir): return tvmir
def test_b(indirect): pass
""")
    arguments = "--strict-markers", "--collect-only", "-q", "-m"
    project.run(*arguments, "tvmir").expect("::test_a\n", "::test_b\n", "2/3 tests collected")
    project.run(*arguments, "not tvmir").expect("::test_other\n", "1/3 tests collected")
