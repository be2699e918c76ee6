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
"""
ORPHANS = [
    f"snapshots/{name}.txt"
    for name in (
        "test_a/test_gone",
        "test_a/test_a+gone",
        "test_a/test_plain",
        "test_gone/test_a@0.1",
    )
]
KEPT = [
    "test_a/test_a@0.1",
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
    project.bless()
    for name in (*ORPHANS, *(f"snapshots/{name}.txt" for name in KEPT)):
        project.write(name, OURS)
    project.write("snapshots/test_a/test_notes.txt", "somebody's own file")
    project.write("snapshots/test_a/test_newer.txt", "# pytest-tvmir format 2\n")
    return project


@pytest.mark.parametrize("arguments", [(), (".",), ("-n", "1")])
def test_a_full_run_reports_orphans_and_prune_deletes_just_those(littered, arguments):
    littered.bless().expect(*(f"no test owns {name}" for name in ORPHANS))
    run = littered.run("--tvm-prune", *arguments)
    run.expect(*(f"deleted {name}" for name in ORPHANS), changed=ORPHANS)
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
        ("pytest.exit('', 0)", "cut short"),
        ("raise KeyboardInterrupt", "cut short"),
    ],
)
def test_after_a_bad_run_too(littered, body, why):
    littered.test(f"def test_0(): {body}", "test_0.py")
    littered.run("--tvm-prune").expect("--tvm-prune refused", why)
