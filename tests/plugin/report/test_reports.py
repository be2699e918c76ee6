import json
import os
import re
import shlex
import shutil

import pytest

from pytest_tvmir.report.diffs import alike
from pytest_tvmir.report.files import write_report
from pytest_tvmir.report.records import CheckRecord, RunRecord

HOSTILE = "</code><script>document.title='x'</script>``` $(a)'"
REPORTS = ["out/r.html", "out/r.md", "out/r.json"]
FLAGS = [f"--tvm-report={path}" for path in REPORTS]
TESTS = f"""
@pytest.mark.parametrize("n", range(3), ids=["a", "b", {HOSTILE!r}])
def test_shared(tvmir, n):
    tvmir.check(lambda x: torch.OP(x).abs(), x[n:], frontend="fx")
def test_wrong(tvmir):
    tvmir.check(torch.nn.functional.selu, x.reshape(2, 2))
"""


@pytest.fixture
def changed(project):
    project.test(TESTS.replace("OP", "sin"))
    project.bless("-k", "shared")
    project.test(TESTS.replace("OP", "cos"))
    return project


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


@pytest.mark.slow
def test_json_and_markdown_under_xdist(changed):
    changed.run(*FLAGS, "-n", "2").expect(failed=4, changed=REPORTS)
    report = json.loads(changed.read("out/r.json"))
    assert (report["version"], report["counts"]) == (1, {"failed": 4})
    assert [len(change["tests"]) for change in report["changes"]] == [1] * 3
    hostile, *_, wrong = report["checks"]
    assert shlex.split(hostile["bless"])[-1] == f"test_a.py::test_shared[{HOSTILE}]"
    assert (hostile["targets"], wrong["targets"]) == ({"llvm": "right"}, {"llvm": "NumericsError"})
    assert wrong["first_wrong_op"].startswith("aten.elu.default")

    markdown = changed.read("out/r.md")
    assert (markdown.count("R.cos("), markdown.count("R.abs(")) == (1, 2)
    assert f"| changed | ```` test_a.py::test_shared[{HOSTILE}] ```` | right | right |" in markdown
    assert (
        markdown.index("| changed |")
        < markdown.index("Changed: right.")
        < markdown.index("```diff")
    )


def test_only_diffs_that_are_alike_as_a_whole_are_grouped():
    def check(name, shape, axis, op="sum"):
        diff = [f" def main({name}: f32[{shape}]):", f"+    {name}_2 = R.{op}({name}, axis={axis})"]
        return CheckRecord(name, "", "passed", diff=diff)

    checks = [
        check("a", "2, 3", 0),
        check("b", "s0", 0),
        check("c", "2", 1),
        check("d", "2", 0, "max"),
    ]
    assert [[check.test for check in group] for group in alike(checks)] == [
        ["a", "b"],
        ["c"],
        ["d"],
    ]


def test_what_an_update_wrote_is_there_after_ctrl_c(changed):
    changed.test("def test_z(): raise KeyboardInterrupt", "test_z.py")
    changed.bless(*FLAGS, "-k", "not wrong")
    report = json.loads(changed.read("out/r.json"))
    assert (report["is_cut_short"], [c["written"] for c in report["checks"]]) == (True, [True] * 3)
    assert "3 written" in changed.read("out/r.md")
    assert "R.cos(" in changed.read("out/r.md")


@pytest.mark.parametrize(
    ("path", "cause"),
    [("r.pdf", "does not end in .html, .md, .json"), ("test_a.py/r.md", "cannot write")],
)
def test_a_bad_path_is_an_error_before_the_tests(changed, path, cause):
    assert changed.bless(f"--tvm-report={path}").expect(cause).ret == pytest.ExitCode.USAGE_ERROR


def test_githubs_step_summary_is_appended_to(changed):
    changed.write("summary", "earlier\n")
    path = os.fspath(changed.path / "summary")
    changed.run(f"--tvm-report={path}", "-k", "shared", env={"GITHUB_STEP_SUMMARY": path})
    assert changed.read("summary").startswith("earlier\n## TVM IR checks")


def large_run():
    checks = [
        CheckRecord(
            f"sweep-opinfo::op{n}",
            f"op{n}.txt",
            "failed" if n % 2 else "passed",
            error="SnapshotError",
            message="the IR differs",
            diff=[f"-old {n} é" * 9, f"+new {n}" * 9],
            sweep="opinfo",
            samples=["NumericsError" if n % 50 == 0 else "right"],
        )
        for n in range(2500)
    ]
    return RunRecord(checks, None)


def test_markdown_stays_under_githubs_limit_and_says_what_was_cut(tmp_path):
    write_report(tmp_path / "r.md", large_run())
    text = (tmp_path / "r.md").read_text(encoding="utf-8")
    assert len(text.encode()) < 65_536
    cut = re.search(r"Cut to fit GitHub's limit:\*\* (\d+) changes", text)
    assert int(cut[1]) + text.count("```diff") == 2500


def test_the_page_in_chromium(changed, page):
    changed.run("--tvm-report=r.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((changed.path / "r.html").as_uri())
    assert (page.title(), len(requests)) == ("TVM IR checks", 1)
    assert HOSTILE in page.locator(".check summary").first.inner_text()
    assert page.locator(".overview .new mark").all_inner_texts() == ["cos"] * 3
    assert page.locator("svg .wrong").get_attribute("d").count("M") == 3
    page.locator("[data-filter=changed]").click()
    assert page.locator(".check:visible").count() == 3
    page.locator("[data-filter='']").click()
    page.keyboard.press("/")
    page.keyboard.type("aten.elu")
    assert page.locator(".check:visible").count() == 1


def test_a_large_sweep_by_keyboard(tmp_path, page):
    write_report(tmp_path / "r.html", large_run())
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator(".grid a:visible").count() == 50
    page.locator(".grid a:visible", has_text="op2450").press("Enter")
    page.wait_for_selector(".check[open]:has-text('op2450')")
    page.locator("[data-filter=passed]").press("Space")
    assert page.locator("#shown").inner_text() == "1250 of 2500"
