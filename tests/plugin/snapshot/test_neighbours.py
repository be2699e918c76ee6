"""Other plugins and ways of running."""

import pytest

TESTS = """
import unittest
class TestClass:
    @pytest.mark.parametrize("n", [1, 2])
    def test_a(self, tvmir, n):
        tvmir.check(torch.nn.Linear(4, n), x, frontend="fx")
class Legacy(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _checker(self, tvmir):
        self.tvmir = tvmir
    def test_b(self):
        self.tvmir.check(torch.neg, x, frontend="fx")
    def test_fails(self):
        self.tvmir.check(torch.neg, x, frontend="fx")
        self.fail()
"""
NAMES = "TestClass.test_a[1]", "TestClass.test_a[2]", "Legacy.test_b"


@pytest.mark.slow
def test_all_at_once(project):
    project.test(TESTS, "tests/test_a.py")
    project.bless().expect(passed=3, failed=1, changed=[f"snapshots/test_a/{n}.txt" for n in NAMES])
    run = project.run(
        *("-n", "2", "--randomly-seed=5", "--timeout=120", "--cov=tests", "--cov-report=term"),
        *("--import-mode=importlib", "-k", "not fails"),
    )
    run.expect("3 checks run", "TOTAL", passed=3, changed=[".coverage"])


def test_tvms_own_plugin(project):
    """It owns the fixtures `target` and `dev`. 0.25 is the last release that has it."""
    project.test("def test_a(tvmir, target, dev): tvmir.check(torch.neg, x, frontend='fx')")
    run = project.bless(
        "-p", "tvm.testing.plugin", release="0.25", env={"TVM_TEST_TARGETS": "llvm"}
    )
    run.expect(passed=1, changed=["snapshots/test_a/test_a[llvm].txt"])


def test_a_failing_item_of_another_plugin_with_no_module(project):
    project.write(
        "conftest.py",
        """
        import pytest
        class Lint(pytest.Item):
            def runtest(self):
                assert False
        def pytest_collection_modifyitems(session, items):
            items.append(Lint.from_parent(session, name="lint"))
        """,
    )
    project.run().expect(failed=1)
