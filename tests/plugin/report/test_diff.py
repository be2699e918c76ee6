import difflib
import random

from pytest_tvmir.report.diffs import DIFF_LIMIT, diff_lines


def patched(before, diff):
    result, row = [], 0
    for line in diff:
        if line.startswith("@@"):
            start = int(line.split()[1][1:].partition(",")[0]) - 1
            result, row = result + before[row:start], start
            continue
        if line[0] != "+":
            assert before[row] == line[1:]
            row += 1
        if line[0] != "-":
            result.append(line[1:])
    return result + before[row:]


def edits(diff):
    return [line for line in diff if line[0] in "+-"]


def test_a_diff_turns_the_old_text_into_the_new_in_few_edits():
    rng = random.Random(0)
    for _ in range(2000):
        before, after = (rng.choices("abc", k=rng.randint(0, 14)) for _ in range(2))
        diff = diff_lines("\n".join(before), "\n".join(after))
        assert patched(before, diff) == after
        assert len(edits(diff)) <= len(edits(list(difflib.unified_diff(before, after))[2:]))


def test_edits_far_apart_in_a_repetitive_program_stay_apart():
    before = ["relu", "add"] * 10_000
    after = ["first", *before[:-1], "last", before[-1]]
    assert edits(diff_lines("\n".join(before), "\n".join(after))) == ["+first", "+last"]


def test_a_rewrite_of_everything_is_still_a_true_diff():
    before, after = [f"a{n}" for n in range(3000)], [f"b{n}" for n in range(3000)]
    assert patched(before, diff_lines("\n".join(before), "\n".join(after))) == after


def test_a_long_diff_is_cut_and_says_how_to_see_the_rest(project):
    project.test("""
        def model(x):
            for n in range(200):
                x = x + n
            return x
        def test_a(tvmir): tvmir.check(model, x, frontend="fx", unverified="long")
    """)
    cut = project.run().expect(f"cut at {DIFF_LIMIT} of 205 lines; run with -vv", failed=1)
    assert "199.0" not in cut.output
    project.run("-vv").expect("const(199.0, f32)", failed=1)
    project.run("--color=yes").expect("\x1b[32m+def main")
