"""A user's comment is never compared and never lost, wherever it stands."""

import pytest
from projects import ROOT

from pytest_tvmir.snapshot import files
from pytest_tvmir.snapshot.comments import split
from pytest_tvmir.snapshot.files import open_slot

IR = 'def main(x: f32[4]):\n    y = f(x, name="a # b")\n    return y\n'
BUG = "# known bug: see #12\n# shows as: NumericsError\n# not run: b (why)\n"
PASSES = f"# skipped: B (why)\n# A changed nothing\n# before\n{IR}\n# after A, C\n{IR}"
LAUNCH = "# k: grid (1, 1, 1), block (8, 1, 1), shared memory 0 bytes\n"
TEXTS = {
    "known bug": BUG + IR,
    "passes": PASSES,
    "idle passes": f"# unverified: why\n# A changed nothing\n# before and after A\n{IR}",
    "kernels": f"# kernels for cuda sm_80\n\n{LAUNCH}{IR}\n{LAUNCH}{IR}",
    "sweep": f"# sample 0\n# right\n{IR}\n# sample 1\n# unverified: random\n\n"
    f"# sample 2\n# known bug: CrashError\n{PASSES}",
}


def slot_of(folder, text, is_sweep=False):
    path = folder / "a.txt"
    path.write_text(f"# pytest-tvmir format 3\n{text}")
    return open_slot(path, None, is_sweep)


@pytest.mark.parametrize(
    "comment",
    [
        "# mine",
        "    # known bug: mine",
        "\n#mine\n",
        "# before the fix",
        "# my edit changed nothing",
        "# after the fix",
        "# sample 7 is odd",
    ],
)
@pytest.mark.parametrize("kind", TEXTS)
def test_a_comment_on_any_line_survives_any_update(tmp_path, kind, comment):
    text, is_sweep = TEXTS[kind], kind == "sweep"
    lines = text.splitlines()
    for place in range(len(lines) + 1):
        slot = slot_of(tmp_path, "\n".join([*lines[:place], comment, *lines[place:]]), is_sweep)
        if slot.problem:
            assert comment.startswith(("# after", "# sample"))
            assert "Reword or indent" in slot.problem
            continue
        assert slot.text == text
        for new in (text.replace("f(x", "g(x"), TEXTS["sweep"] if is_sweep else PASSES, ""):
            files.write(slot.written, slot.updated(new, None))
            assert slot.written.read_text().count(comment.strip()) == 1
            assert open_slot(slot.written, None, is_sweep).text == new


def test_a_comment_stays_with_its_line_and_the_plugins_own_lines_go(tmp_path):
    old = (
        "# known bug: a  # one\n# shows as: b\ndef f():\n    # two\n    a  # three\n    b # four\n"
    )
    new = slot_of(tmp_path, old).updated("def f():\n    c\n    b\n", None)
    assert new.text == "# one\ndef f():\n    # two\n# three\n    c\n    b # four\n"


def test_a_variant_with_a_comment_of_its_own_is_not_spare(tmp_path):
    base, variant = slot_of(tmp_path, IR).base, tmp_path / "a@0.1.txt"
    variant.write_text(base.read_text())
    assert open_slot(base, variant, False).repeats_base
    variant.write_text(base.read_text() + "# mine\n")
    assert not open_slot(base, variant, False).repeats_base


def test_no_line_that_the_plugin_wrote_is_taken_for_a_comment():
    for path in (ROOT / "snapshots").rglob("*.txt"):
        text = files.read(path).text
        assert split(text, "sweeps" in path.parts) == (text, ())


def test_a_commented_file_passes_and_is_updated(project):
    name = "snapshots/test_a/test_a.txt"
    test = "def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx')"
    project.test(test)
    project.bless()
    first, _, rest = project.read(name).partition("\n")
    project.write(name, f"{first}  # one\n# two\n{rest}# three\n".encode())
    project.bless().expect(passed=1)
    project.test(test.replace("neg", "exp"))
    project.bless().expect(passed=1, changed=[name])
    assert project.read(name).startswith(f"# one\n{first}\n# two\ndef main(")
    assert project.read(name).endswith("# three\n")
