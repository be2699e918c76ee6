import pytest

THREE = """
def test_a(tvmir):
    tvmir.check(torch.{}, x, frontend="fx")
    tvmir.check(torch.{}, x, frontend="fx", name="second")
    {}
"""
FILES = ["snapshots/test_a/test_a.txt", "snapshots/test_a/test_a+second.txt"]


@pytest.fixture
def blessed(project):
    project.test(THREE.format("sin", "cos", ""))
    project.bless().expect(passed=1, changed=FILES)
    return project


@pytest.mark.parametrize("ending", ["", "pytest.skip()", "pytest.xfail()"])
def test_a_stale_snapshot_is_raised_by_the_call_that_found_it(blessed, ending):
    blessed.test(THREE.format("exp", "neg", ending))
    assert "R.negative(" not in blessed.run().expect("R.exp(", failed=1).output


def test_an_update_writes_all_stale_snapshots_of_a_test(blessed):
    blessed.test(THREE.format("exp", "neg", ""))
    blessed.bless().expect(passed=1, changed=FILES)


def test_a_wrong_result_raises_at_once_and_keeps_an_update_from_writing(blessed):
    wrong = "tvmir.check(torch.nn.functional.selu, x, name='third'); open('reached', 'w')"
    blessed.test(THREE.format("exp", "neg", wrong))
    blessed.bless().expect("NumericsError", failed=1)


def test_a_test_that_expects_the_error_gets_it_from_the_call(project):
    project.test("""
        def test_a(tvmir):
            with pytest.raises(SnapshotError):
                tvmir.check(torch.sin, x, frontend="fx")
    """)
    project.run().expect(passed=1)


@pytest.mark.parametrize(
    ("plugin", "flags"),
    [
        ("pytest_repeat", ["--count=2"]),
        ("pytest_flakefinder", ["--flake-finder", "--flake-runs=2"]),
    ],
)
@pytest.mark.slow
def test_repeats_share_their_snapshot(project, plugin, flags):
    pytest.importorskip(plugin)
    project.test("""
        def test_a(tvmir): tvmir.check(torch.sin, x, frontend="fx")
        @pytest.mark.parametrize("n", ["0", "1-2"])
        def test_b(tvmir, n): tvmir.check(torch.sin, x, frontend="fx")
    """)
    files = [f"snapshots/test_a/test_{name}.txt" for name in ("a", "b[0]", "b[1-2]")]
    project.bless(*flags).expect(passed=6, changed=files)
    project.run("--tvm-prune", *flags).expect("nothing to delete", passed=6)


def test_with_no_device_and_no_snapshot_the_reason_says_so(project):
    project.test("def test_a(tvmir): tvmir.check(torch.sin, x, frontend='fx')")
    target = '--tvm-target={"kind": "llvm", "mtriple": "riscv64-linux-gnu"}'
    run = project.bless(target).expect("there is no snapshot yet", skipped=1)
    assert "compared" not in run.output
