"""--tvm-prune deletes a file only if its test was taken out of this project."""

import shutil
import subprocess

import pytest

OURS = "# pytest-tvmir format 1\nold\n"
TESTS = """
def test_a(tvmir):
    tvmir.check(torch.neg, x, frontend="fx")
@pytest.mark.skip
@pytest.mark.parametrize("n", ["a+b"])
def test_skipped(tvmir, n): ...
@pytest.mark.slow
def test_slow(tvmir): ...
@pytest.mark.parametrize("n", [1])
def test_ids(n): ...
if False:
    def test_only_on_windows(tvmir): ...
"""
REMOVED = "def test_gone(tvmir): ...\nclass TestGone:\n    def test_a(self, tvmir): ..."
ORPHANS = [
    f"snapshots/{name}.txt"
    for name in (
        "test_a/test_gone",
        "test_a/test_gone[1]+second",
        "test_a/TestGone.test_a",
        "test_gone/test_gone",
    )
]
KEPT = [
    "test_a/test_a@0.1",
    "test_a/test_a+rare",
    "test_a/test_ids[3]",
    "test_a/test_only_on_windows",
    "test_a/test_never_defined_here",
    "test_a/test_gone@0.1",
    "test_a/test_gone[rewritten]",
    "test_a/test_skipped[a+b]+second",
    "test_a/test_slow",
    "test_of_another_project/test_a",
    "test_skipped_module/test_a",
    "uncollected/test_a",
    "sweeps/opinfo/add",
]


def git(project, *arguments):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *author, *arguments], cwd=project.path, check=True, capture_output=True)


@pytest.fixture
def littered(project):
    """No run has seen the removed tests, so only git knows of them."""
    project.write("pytest.ini", "[pytest]\nmarkers = slow\naddopts = -m 'not slow'")
    project.test(TESTS + REMOVED)
    project.test(REMOVED, "tests/test_gone.py")
    project.test("pytest.importorskip('no_such_module')", "tests/test_skipped_module.py")
    project.write("uncollected.py", "")
    for name in (*ORPHANS, *(f"snapshots/{name}.txt" for name in KEPT)):
        project.write(name, OURS)
    project.write("snapshots/test_a/test_gone[notes].txt", "somebody's own file")
    project.write("snapshots/test_a/test_gone[newer].txt", "# pytest-tvmir format 4\n")
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "Add tests")
    project.test(TESTS)
    (project.path / "tests/test_gone.py").unlink()
    git(project, "commit", "-am", "Remove tests")
    project.write("snapshots/test_a/test_gone[rewritten].txt", OURS + "by another project")
    project.bless()
    return project


@pytest.mark.parametrize("arguments", [(), (".",), ("-n", "1")])
def test_a_full_run_reports_orphans_and_prune_deletes_just_those(littered, arguments):
    littered.bless().expect(*(f"no test owns {name}" for name in ORPHANS))
    run = littered.run("--tvm-prune", "-v", *arguments)
    run.expect(*(f"deleted {name}" for name in ORPHANS), changed=ORPHANS)
    assert "kept, as its test may still exist: snapshots/test_a/test_ids[3].txt" in run.output
    assert not (littered.path / "snapshots/test_gone").exists()


def test_a_module_outside_a_sparse_checkout_keeps_its_files(littered):
    git(littered, "update-index", "--skip-worktree", "test_a.py")
    (littered.path / "test_a.py").unlink()
    littered.test("def test_b(): ...", "test_b.py")
    littered.run("--tvm-prune").expect("deleted", changed=["snapshots/test_gone/test_gone.txt"])


@pytest.mark.parametrize(
    ("argument", "why"),
    [
        ("-ktest_a", "-k makes this a partial run"),
        ("-mslow", "-m makes this a partial run"),
        ("test_a.py::test_a", "alone is a partial run"),
        ("tests", "a run of tests alone"),
        ("--ignore=tests", "--ignore makes"),
        ("--lf", "--lf makes"),
        ("--collect-only", "--collect-only makes"),
    ],
)
def test_after_a_partial_run_it_refuses(littered, argument, why):
    assert "no test owns" not in littered.run("--tvm-prune", argument).expect("refused", why).output


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("assert False", "not green"),
        ("pytest.exit('stop', 0)", "cut short"),
        ("raise KeyboardInterrupt", "cut short"),
    ],
)
def test_after_a_bad_run_too(littered, body, why):
    littered.test(f"def test_0(): {body}", "test_0.py")
    littered.run("--tvm-prune").expect("--tvm-prune refused", why)


TWO = """
def test_a(tvmir): tvmir.check(torch.neg, x, frontend="fx")
class TestB:
    def test_c(self, tvmir): tvmir.check(torch.abs, x, frontend="fx")
"""


@pytest.mark.parametrize(
    ("conftest", "arguments"),
    [
        ("def pytest_collection_modifyitems(items): del items[1:]", ()),
        ("def pytest_collection_modifyitems(items): del items[1:]", ("-n", "1")),
        ("def pytest_pycollect_makeitem(name): return [] if name == 'TestB' else None", ()),
        ("", ("-o", "python_functions=test_a")),
        ("", ("-o", "python_classes=Check")),
    ],
)
def test_a_test_that_was_left_out_in_silence_keeps_its_file(project, conftest, arguments):
    project.test(TWO)
    project.bless().assert_outcomes(passed=2)
    project.write("conftest.py", conftest)
    project.run("--tvm-prune", *arguments).expect("found nothing to delete", passed=1)


def test_without_git_an_earlier_run_shows_whose_a_file_was(project):
    project.test(TWO)
    project.test(TWO, "test_b.py")
    project.bless().assert_outcomes(passed=4)
    project.test(TWO.replace("test_a", "test_renamed"))
    (project.path / "test_b.py").unlink()
    project.write("snapshots/test_b/TestB.test_c.txt", OURS)  # Another project has taken it over.
    project.bless().assert_outcomes(passed=2)
    project.run("--tvm-prune", "-p", "no:cacheprovider").expect("nothing to delete", passed=2)
    gone = ["snapshots/test_a/test_a.txt", "snapshots/test_b/test_a.txt"]
    project.run("--tvm-prune").expect(passed=2, changed=gone)


HELPERS = """
import os, torch
NAMES = os.environ["NAMES"].split()
def check(tvmir, name=None):
    tvmir.check(torch.neg, torch.ones(1), frontend="fx", unverified="for its name", name=name)
def add_tests(namespace):
    namespace.update({f"test_{name}": lambda tvmir: check(tvmir) for name in NAMES[1:]})
"""


def test_what_a_helper_makes_only_on_another_machine_keeps_its_file(project):
    project.write("helpers/__init__.py", HELPERS)
    project.test("""
        from helpers import NAMES, add_tests, check
        add_tests(globals())
        @pytest.mark.parametrize("name", NAMES)
        def test_ids(tvmir, name): check(tvmir)
        def test_names(tvmir):
            for name in NAMES: check(tvmir, name)
    """)
    project.bless(env={"NAMES": "here there"}).assert_outcomes(passed=4)
    run = project.run("--tvm-prune", env={"NAMES": "here"}).expect("nothing to delete", passed=2)
    assert run.output.count("kept, as its test may still exist") == 3


def test_a_test_that_has_moved_to_a_base_class_keeps_its_file(project):
    project.test(TWO)
    project.bless().assert_outcomes(passed=2)
    project.write("base.py", "class Base:\n def test_d(self): ...\n if 0:\n  def test_c(self): ...")
    project.test(TWO.partition("class")[0] + "from base import Base\nclass TestB(Base): ...")
    project.run("--tvm-prune").expect("nothing to delete", passed=2)


def test_the_files_of_another_project_are_kept(project):
    project.write("one/pytest.ini", "[pytest]")
    project.test(TWO, "one/test_a.py")
    project.write("far/two/pytest.ini", "[pytest]\ntvm_snapshot_dir = ../../one/snapshots")
    project.test(TWO.replace("test_", "test_other_"), "far/two/test_a.py")
    project.test(TWO, "far/two/test_b.py")
    for name in ("one", "far/two"):
        assert project.bless(name).changed
    project.run("one", "--tvm-prune").expect("nothing to delete", "kept, as", passed=2)
    # The folder is not this project's own, so the other may have the same tests.
    shutil.copy(project.path / "far/two/test_b.py", project.path / "one")
    (project.path / "far/two/test_b.py").unlink()
    project.run("far/two", "--tvm-prune").expect("nothing to delete", passed=2)
