import pytest

OURS = "# pytest-tvmir format 1\nold\n"
TESTS = """
def test_a(tvmir):
    tvmir.check(torch.neg, x, frontend="fx")
@pytest.mark.skip
@pytest.mark.parametrize("n", ["a+b"])
def test_skipped(tvmir, n): ...
@pytest.mark.parametrize("n", [])
def test_without_parameters(tvmir, n): ...
@pytest.mark.slow
def test_slow(tvmir): ...
def test_plain(): ...
@pytest.mark.parametrize("n", [1])
def test_ids(n): ...
@pytest.mark.parametrize("m", [])
@pytest.mark.parametrize("n", [1])
def test_stacked(tvmir, n, m): ...
def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", [0])
def test_generated(device): ...
def test_conditional(tvmir):
    if False:
        tvmir.check(torch.neg, x)
        tvmir.check(torch.neg, x, name="rare")
@pytest.mark.parametrize("dtype", ["int8", *["bfloat16"] * False])
def test_by_machine(dtype): ...
def test_in_a_loop(tvmir):
    for n in range(1):
        tvmir.check(torch.neg, x, frontend="fx", name=f"n{n}")
from shared_tests import Base
class TestChild(Base): ...
if False:
    def test_only_on_windows(tvmir): ...
"""
ORPHANS = [
    f"snapshots/{name}.txt"
    for name in (
        "test_a/test_gone",
        "test_a/test_a+removed",
        "test_a/test_ids[3]",
        "test_a/test_plain",
        "test_gone/test_a",
    )
]
KEPT = [
    "test_a/test_a@0.1",
    "test_renamed/test_a@0.1",
    "test_a/test_stacked[1-2]",
    "test_a/test_generated[7]",
    "test_a/test_conditional+rare",
    "test_a/test_conditional",
    "test_a/test_by_machine[bfloat16]",
    "test_a/test_in_a_loop+n1",
    "test_a/TestChild.test_inherited",
    "test_a/test_only_on_windows",
    "test_a/test_gone@0.1",
    "test_a/test_skipped[a+b]+second",
    "test_a/test_without_parameters[1]",
    "test_a/test_slow",
    "test_skipped_module/test_a",
    "uncollected/test_a",
    "sweeps/opinfo/add",
]


@pytest.fixture
def littered(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow\naddopts = -m 'not slow'")
    project.test(TESTS)
    project.test("pytest.importorskip('no_such_module')", "tests/test_skipped_module.py")
    project.write("uncollected.py", "")
    project.write("shared_tests.py", "class Base:\n if False:\n  def test_inherited(self): ...")
    project.bless()
    for name in (*ORPHANS, *(f"snapshots/{name}.txt" for name in KEPT)):
        project.write(name, OURS)
    project.write("snapshots/test_a/test_notes.txt", "somebody's own file")
    project.write("snapshots/test_a/test_newer.txt", "# pytest-tvmir format 4\n")
    return project


@pytest.mark.parametrize("arguments", [(), (".",), ("-n", "1")])
def test_a_full_run_reports_orphans_and_prune_deletes_just_those(littered, arguments):
    littered.bless().expect(*(f"no test owns {name}" for name in ORPHANS))
    run = littered.run("--tvm-prune", *arguments)
    run.expect(*(f"deleted {name}" for name in ORPHANS), changed=ORPHANS)
    assert "kept, as its test may still exist: snapshots/test_renamed/test_a@0.1.txt" in run.output
    assert not (littered.path / "snapshots/test_gone").exists()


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


@pytest.mark.parametrize("module", ["test_a.py", "test_b.py"])
@pytest.mark.parametrize("folders", [("../ir", "../ir"), ("ir", "../one/ir")])
def test_two_projects_may_share_a_folder(project, folders, module):
    for name, folder, file in zip(("one", "two"), folders, ("test_a.py", module), strict=True):
        project.write(f"{name}/pytest.ini", f"[pytest]\ntvm_snapshot_dir = {folder}")
        project.test(TWO.replace("test_", f"test_{name}_"), f"{name}/{file}")
        project.bless(name).assert_outcomes(passed=2)
    for name in ("one", "two"):
        project.run(name, "--tvm-prune").expect("found nothing to delete", "kept, as", passed=2)


COMPUTED_NAMES = {
    "test_a/test_cuda": "for n in []: globals()[f'test_{n}'] = test_a",
    "test_a/test_b+on_7": "def test_b(tvmir):\n test_a(tvmir)\n for n in []: tvmir.check(name=n)",
    "test_a/test_b[32]": "@pytest.mark.parametrize('n', [2**n for n in (3, 4)])\ndef test_b(n): ...",
    "test_a/test_b[0.001]": "@pytest.mark.parametrize('n', [1, 1e-3][:1])\ndef test_b(n): ...",
    "test_a/test_b[16]": "N = [4, 4 * 4][:1]\n@pytest.mark.parametrize('n', N)\ndef test_b(n): ...",
}


def test_a_name_that_another_machine_may_compute_keeps_its_file(project):
    for number, (name, code) in enumerate(COMPUTED_NAMES.items()):
        project.test(
            f"def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx')\n{code}",
            f"test_{number}.py",
        )
        project.write(f"snapshots/{name.replace('test_a', f'test_{number}')}.txt", OURS)
    project.bless()
    run = project.run("--tvm-prune", "-v").expect("found nothing to delete", passed=10)
    assert run.output.count("kept, as its test may still exist") == len(COMPUTED_NAMES)


@pytest.mark.parametrize(("folder", "is_deleted"), [("../one/snapshots", False), ("ir", True)])
def test_a_neighbour_counts_only_if_it_names_the_same_folder(project, folder, is_deleted):
    file = "one/snapshots/test_a/test_gone.txt"
    project.write("one/pytest.ini", "[pytest]")
    project.write("two/pyproject.toml", f"[tool.pytest.ini_options]\ntvm_snapshot_dir = '{folder}'")
    for name in ("one", "two"):
        project.test("def test_a(): ...", f"{name}/test_a.py")
    project.write(file, OURS)
    project.run("one", "--tvm-prune").expect(passed=1, changed=[file] * is_deleted)
