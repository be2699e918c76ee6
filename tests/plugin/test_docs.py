"""The docs' examples run, and the docs agree with the code."""

import re

import pytest
from projects import ROOT

from pytest_tvmir.report.files import _JSON_FIELDS

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXTS = {page: page.read_text(encoding="utf-8") for page in PAGES}
BLOCKS = {
    page.stem: [code for _, code in re.findall(r"(?ms)^( *)```python\n(.*?)^\1```", text)]
    for page, text in TEXTS.items()
}
CONFTESTS = {
    page: [code for code in blocks if code.startswith("# conftest.py")]
    for page, blocks in BLOCKS.items()
}
EXAMPLES = {
    f"{page}-{number}": code
    for page, blocks in BLOCKS.items()
    for number, code in enumerate(blocks)
    if code not in CONFTESTS[page]
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(project, name):
    project.write("test_example.py", EXAMPLES[name])
    for conftest in CONFTESTS.get(name.rpartition("-")[0], ()):
        project.write("conftest.py", conftest)
    blessing = project.bless()
    uses_the_fixture = "tvmir" in EXAMPLES[name]  # A witness needs no plugin.
    assert (blessing.ret, bool(blessing.changed)) == (pytest.ExitCode.OK, uses_the_fixture)
    assert project.run().ret == pytest.ExitCode.OK


def test_links_lead_somewhere():
    for page, text in TEXTS.items():
        for path, anchor in re.findall(r"(?<!\")\]\((?!https:)([^)#]+)#?([^)]*)\)", text):
            target = (page.parent / path).resolve()
            assert target.exists()
            headings = re.findall(r"(?m)^#+ (.*)", TEXTS.get(target, ""))
            assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]


def test_every_option_and_report_field_is_documented(project):
    options = set(re.findall(r"--tvm-[a-z-]+[a-z]", project.run("--help").output))
    assert options == set(re.findall(r"--tvm-[a-z-]+", TEXTS[ROOT / "docs/reference.md"]))
    assert [
        name for name in _JSON_FIELDS if f"`{name}`" not in TEXTS[ROOT / "docs/reports.md"]
    ] == []


def test_each_defect_has_its_test_and_is_counted():
    page = TEXTS[ROOT / "docs/tvm-defects.md"]
    sources = "".join(path.read_text() for path in (ROOT / "defects").glob("*.py"))
    assert [
        n for n in re.findall(r"pytest defects -k (\w+)", page) if f'"{n}"' not in sources
    ] == []
    tables = page.partition("## What the sweeps")[0]
    rows = len(re.findall(r"(?m)^\| ", tables)) - len(re.findall(r"(?m)^\|---", tables))
    assert f"{rows} defects" in page
    assert f"{rows} defects" in TEXTS[ROOT / "README.md"]
