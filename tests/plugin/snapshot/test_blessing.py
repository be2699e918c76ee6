"""--snapshot-update never deletes, and writes only for a test that ended well."""

import os
import stat

import pytest
import torch

A, B = "snapshots/test_a/test_a.txt", "snapshots/test_a/test_b.txt"
TWO_TESTS = """
def test_a(tvmir):
    tvmir.check(torch.neg, x, frontend="fx")
def test_b(tvmir):
    tvmir.check(torch.abs, x, frontend="fx")
"""
WITHHELD = f"not written, as its test did not end well: {A}"
CHANGED = 'tvmir.check(torch.exp, x, frontend="fx")'


@pytest.fixture
def blessed(project):
    project.test(TWO_TESTS)
    project.bless().expect(passed=2, changed=[A, B])
    project.write("snapshots/test_a/test_a@0.1.txt", "of another release")
    project.write("snapshots/test_gone/test_gone.txt", "of a test that is gone")
    return project


def test_a_missing_snapshot_fails_with_the_command_that_writes_it(project):
    project.test(TWO_TESTS)
    project.run().expect(
        f"SnapshotError: snapshot {A} is missing",
        "+        out: f32[4] = negative",
        "pytest --snapshot-update test_a.py::test_a",
        f"with torch {torch.__version__}",
        failed=2,
    )
    project.bless("test_a.py::test_a").expect(f"wrote {A}", passed=1, changed=[A])
    project.run().expect("2 checks run, 0 written, 0 unverified, 0 known bugs", passed=1, failed=1)


def test_a_change_is_a_diff_until_it_is_blessed(blessed):
    blessed.test(TWO_TESTS.replace("torch.neg", "torch.exp"))
    run = blessed.run().expect(
        f"the IR differs from {A}",
        "-        negative: f32[4] = R.negative(inp_0)",
        "+        exp: f32[4] = R.exp(inp_0)",
        "test_a.py:6: SnapshotError",
        passed=1,
        failed=1,
    )
    assert "pytest_tvmir/" not in run.output
    blessed.bless().expect(passed=2, changed=[A])
    blessed.bless().expect(passed=2)


@pytest.mark.parametrize(
    ("argument", "ending"),
    [
        ("test_a.py::test_b", "1 passed"),
        ("--ignore=test_a.py", "no tests ran"),
        ("--deselect=test_a.py::test_a", "1 passed, 1 deselected"),
        ("-knot(test_b)", "1 passed, 1 deselected"),
        ("--setup-only", "no tests ran"),
        ("--collect-only", "2 tests collected"),
        ("--sw", "2 passed"),
        ("--lf", "2 passed"),
    ],
)
def test_a_partial_run_deletes_nothing(blessed, argument, ending):
    blessed.bless(argument).expect(f"= {ending} in ")


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("pytest.importorskip('no_such_module')", "= 1 skipped"),
        ("import no_such_module", "= 1 error"),
        ("def test_a(tvmir): assert False", "= 1 failed"),
        ("def test_a(tvmir): pass", "= 1 passed"),
        ("def test_a(tvmir): pytest.skip()", "= 1 skipped"),
        ("def test_a(tvmir): tvmir.check(torch.exp, x, reference=x)", "NumericsError: output 0"),
        (f"def test_a(tvmir): {CHANGED}; assert False", WITHHELD),
        (f"def test_a(tvmir): {CHANGED}; pytest.skip()", WITHHELD),
        (f"def test_a(tvmir): {CHANGED}; pytest.xfail()", WITHHELD),
        (f"def test_a(tvmir): {CHANGED}; pytest.exit('stop')", "Exit: stop"),
        (f"def test_a(tvmir): {CHANGED}; raise KeyboardInterrupt", "! KeyboardInterrupt !"),
        (
            f"def test_a(tvmir): {CHANGED}; tvmir.check(torch.exp, x, reference=x, name='wrong')",
            WITHHELD,
        ),
        (f"def test_a(tvmir, request): {CHANGED}; request.addfinalizer(lambda: 1 / 0)", WITHHELD),
        (
            f"def test_a(request, tvmir): request.node.addfinalizer(lambda: 1 / 0); {CHANGED}",
            WITHHELD,
        ),
        (f"@pytest.mark.xfail\ndef test_a(tvmir): {CHANGED}", WITHHELD),
        (f"@pytest.mark.xfail\ndef test_a(tvmir): {CHANGED}; assert False", WITHHELD),
        (f"@pytest.mark.xfail(strict=True)\ndef test_a(tvmir): {CHANGED}", WITHHELD),
        (
            f"def test_a(tvmir, subtests):\n {CHANGED}\n with subtests.test(): assert False",
            WITHHELD,
        ),
        (
            "def test_a(tvmir):\n with pytest.raises(NumericsError):\n"
            "  tvmir.check(torch.exp, x, reference=x)",
            "= 1 passed",
        ),
    ],
)
def test_a_test_that_does_not_end_well_changes_nothing(blessed, code, ending):
    blessed.test(code)
    blessed.bless("-x").expect(ending)


@pytest.mark.slow
def test_under_xdist_a_crashed_worker_loses_nothing(blessed):
    blessed.test(f"""
        import os
        def test_a(tvmir):
            {CHANGED}
            os._exit(1)
        def test_b(tvmir):
            {CHANGED}
        def test_c(tvmir):
            {CHANGED}
            assert False
    """)
    blessed.bless("-n", "2", "-W", "error").expect(
        "2 checks run, 1 written",
        "not written, as its test did not end well",
        passed=1,
        failed=2,
        changed=[B],
    )


def test_a_worker_with_a_copy_of_the_project_refuses_to_update(project, tmp_path_factory):
    project.test(TWO_TESTS + "def test_without_a_check(): ...")
    copy = tmp_path_factory.mktemp("copy")
    worker = ["--tx", f"popen//chdir={copy}", "--dist=load", f"--rsyncdir={project.path}"]
    run = project.bless(*worker, str(project.path / "test_a.py"), fresh=True)
    run.expect("may not be the project's own snapshot folder", passed=1, failed=2)
    assert not list(copy.rglob("test_a.txt"))


def test_update_new_only(blessed):
    os.remove(blessed.path / B)
    blessed.test(TWO_TESTS.replace("torch.neg", "torch.exp"))
    blessed.run("--snapshot-update-new-only").expect(passed=1, failed=1, changed=[B])


def test_files_get_the_usual_mode(blessed):
    modes = {stat.S_IMODE((blessed.path / name).stat().st_mode) for name in (A, "test_a.py")}
    assert len(modes) == 1


def test_a_failed_write_leaves_the_old_file_whole(blessed):
    blessed.test(f"""
        import os
        def full_disk(*paths):
            raise OSError(28, "No space left on device")
        def test_a(tvmir):
            {CHANGED}
            os.replace = full_disk
    """)
    run = blessed.bless("-p", "no:cacheprovider")
    run.expect(f"cannot write {A}: No space left on device", passed=1, errors=1)


def test_other_syrupy_snapshots_behave_as_before(project):
    amber = "__snapshots__/test_a.ambr"
    project.test(TWO_TESTS + "def test_c(snapshot): assert snapshot == 1\n")
    project.bless().expect("1 snapshot generated", passed=3, changed=[A, B, amber])
    project.run().expect("1 snapshot passed", passed=3)
    project.test(TWO_TESTS + "def test_d(snapshot): assert snapshot == 1\n")
    project.bless().expect("1 unused snapshot deleted", passed=3, changed=[amber])


def test_unverified_is_said_in_the_header_and_nothing_runs(project):
    project.test("""
        def test_a(tvmir):
            result = tvmir.check(lambda x: x / 0, x.long(), unverified="two\\nlines\\x00")
            assert result.outputs is None and result.ops == ["relax.divide"]
    """)
    project.bless().expect("1 unverified", passed=1, changed=[A])
    assert project.read(A).splitlines()[:2] == [
        f"# pytest-tvmir format 3, torch {torch.__version__.rpartition('.')[0]}",
        r"# unverified: two lines\x00",
    ]
    project.run().expect(passed=1)


def test_the_result_is_plain_data(project):
    project.test("""
        import pathlib, pickle
        def test_a(tvmir):
            result = pickle.loads(pickle.dumps(tvmir.check(lambda x: (-x, None, x.sum()), x)))
            assert result.ops[:2] == ["relax.negative", "relax.sum"]
            negated, nothing, total = result.outputs
            assert (negated.tolist(), nothing, total.shape) == ([0, -1, -2, -3], None, ())
            pathlib.Path("ir").write_text(result.ir)
    """)
    project.bless().expect(passed=1, changed=[A, "ir"])
    assert project.read(A).endswith(project.read("ir"))
