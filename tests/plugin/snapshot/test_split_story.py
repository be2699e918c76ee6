"""A real bug on real releases: 0.26 imports x.split(6) of ten elements as two halves."""

import subprocess
import sys

import pytest
from projects import ROOT

TEST = """
{marker}
@pytest.mark.parametrize("size", [6, 7, 8, 9])
def test_split(tvmir, size):
    tvmir.check(lambda x: x.split(size), torch.arange(10.0), frontend="fx")
"""
FILES = [f"snapshots/test_a/test_split[{size}].txt" for size in (6, 7, 8, 9)]


@pytest.mark.slow
def test_a_snapshot_from_the_fixed_release_catches_the_bug(project):
    project.test(TEST.format(marker=""))
    project.bless(release="0.27").expect(passed=4, changed=FILES)
    project.bless(release="0.26").expect(
        "NumericsError: output 0 on llvm differs from PyTorch (fx frontend)",
        "got:      float32 (5,), float32 (5,)",
        "expected: float32 (6,), float32 (4,)",
        "-        split: (f32[6], f32[4]) = R.split(inp_0, axis=0, indices_or_sections=[6])",
        "+        split: (f32[5], f32[5]) = R.split(inp_0, axis=0, indices_or_sections=2)",
        "Not blessed",
        failed=4,
    )


@pytest.mark.slow
def test_the_fix_of_a_known_bug_is_a_short_diff(project):
    project.test(TEST.format(marker="@pytest.mark.tvm_known_bug('halves')"))
    project.bless(release="0.26").expect(xfailed=4, changed=FILES)
    text = project.read(FILES[0])
    assert "# known bug: halves\n# shows as: NumericsError in the shapes" in text
    assert "def main(inp_0: f32[10]) -> (f32[5], f32[5]):" in text
    project.run(release="0.27").expect(
        "-# known bug: halves", "indices_or_sections=[6])", "The known bug is gone", failed=4
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_tells_the_story(project, tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, ROOT], check=True)
        (package,) = folder.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", package], check=True)
    assert (folder / "site/pytest_tvmir/py.typed").exists()

    guard = f"import pytest_tvmir; assert pytest_tvmir.__file__.startswith({str(folder)!r})"
    project.test(TEST.format(marker=guard))
    env = {"PYTHONPATH": str(folder / "site")}
    project.bless(release="0.27", env=env).expect(passed=4, changed=FILES)
    project.run(release="0.26", env=env).expect("indices_or_sections=2", failed=4)
