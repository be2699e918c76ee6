"""An xfail marker is about the test's own bug, and never about its snapshot."""

import re

import pytest

TESTS = """
def right(tvmir): tvmir.check(torch.neg, x, frontend="fx")
xfail = pytest.mark.xfail
@xfail(strict=True)
def test_strict(tvmir): right(tvmir)
@xfail
def test_strict_by_the_ini(tvmir): right(tvmir)
@xfail(strict=True)
def test_stale(tvmir): right(tvmir)
@xfail(strict=True)
def test_unusable(tvmir): right(tvmir)
def test_marked_in_the_body(tvmir, request):
    request.applymarker(xfail)
    right(tvmir)
@xfail(strict=False)
def test_lenient(tvmir): right(tvmir)
@xfail
def test_wrong_later(tvmir):
    right(tvmir)
    tvmir.check(torch.neg, x, frontend="fx", reference=x, name="wrong")
@xfail
@pytest.mark.tvm_known_bug("it was wrong")
def test_known_bug_is_gone(tvmir): right(tvmir)
@xfail
def test_bug_of_the_plugin(tvmir):
    from pytest_tvmir.core.errors import PluginError
    raise PluginError
"""
NOT_EXPECTED_TO_FAIL = """
@pytest.mark.parametrize("_", [
    pytest.param(0, marks=pytest.mark.xfail(False, reason="elsewhere")),
    pytest.param(1, marks=pytest.mark.xfail("sys.platform == 'other'")),
    pytest.param(2, marks=pytest.mark.xfail(raises=SnapshotError)),
])
def test_a(tvmir, _): tvmir.check(torch.neg, x, frontend="fx")
"""


@pytest.mark.parametrize("flags", [(), ("--snapshot-update",)])
def test_a_fixed_bug_shows_whatever_the_snapshot_says(project, flags):
    project.write("pytest.ini", "[pytest]\nxfail_strict = true")
    project.write("snapshots/test_a/test_stale.txt", "# pytest-tvmir format 3\nold\n")
    project.write("snapshots/test_a/test_unusable.txt", "=======\n")
    project.test(TESTS)
    run = project.run("-v", *flags).expect("The known bug is gone", failed=7, xpassed=1, xfailed=1)
    assert "test_wrong_later XFAIL" in run.output
    assert len(re.findall(r"(?m)^\[XPASS\(strict\)\]", run.output)) == 5


def test_the_snapshot_counts_if_the_marker_does_not_apply_or_asks_for_it(project):
    project.test(NOT_EXPECTED_TO_FAIL)
    project.run().expect("SnapshotError: snapshot snapshots/test_a/test_a[1]", failed=2, xfailed=1)
    project.run("--runxfail").expect(failed=3)
