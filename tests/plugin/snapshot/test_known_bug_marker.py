import re

import pytest

A = "snapshots/test_a/test_a.txt"
WRONG = "tvmir.check(torch.neg, x, frontend='fx', reference=x)"
RIGHT = "tvmir.check(torch.neg, x, frontend='fx')"
UNSUPPORTED = "tvmir.check(torch.lgamma, x)"


def marked(project, arguments, *body):
    project.test(f"@pytest.mark.tvm_known_bug({arguments})\ndef test_a(tvmir): {'; '.join(body)}")


def test_the_wrong_ir_is_stored_and_compared(project):
    marked(project, "'sign\\nflips'", WRONG)
    project.run().expect("is missing", failed=1)
    project.bless().expect("1 known bug", xfailed=1, changed=[A])
    assert project.read(A).splitlines()[1:4] == [
        "# known bug: sign flips",
        "# shows as: NumericsError in the values of output 0",
        "def main(inp_0: f32[4]) -> f32[4]:",
    ]
    project.run().expect(xfailed=1)
    project.run("--runxfail").expect("NumericsError", failed=1)
    marked(project, "'sign\\nflips'", WRONG.replace("neg", "exp"))
    project.run().expect("SnapshotError", "+        exp:", failed=1)


def test_a_bug_that_is_gone_fails_and_cannot_be_blessed(project):
    marked(project, "'flips'", WRONG)
    project.bless()
    marked(project, "'flips'", RIGHT)
    project.run().expect("The known bug is gone", "-# known bug: flips", failed=1)
    project.bless().expect("The known bug is gone", "-# known bug: flips", failed=1)
    project.test(f"def test_a(tvmir): {RIGHT}")
    project.bless().expect(passed=1, changed=[A])


def test_without_the_marker_a_stored_bug_fails(project):
    marked(project, "'flips'", WRONG)
    project.bless()
    project.test(f"def test_a(tvmir): {WRONG}")
    project.bless().expect("NumericsError", "The IR is the same", failed=1)


def test_with_no_ir_the_header_is_all(project):
    marked(project, "'no lgamma', raises=(BuildError, ConversionError)", UNSUPPORTED)
    project.bless().expect(xfailed=1, changed=[A])
    assert project.read(A).splitlines()[1:] == [
        "# known bug: no lgamma",
        "# shows as: ConversionError for lack of a converter for lgamma.default",
    ]
    project.run().expect(xfailed=1)


@pytest.mark.parametrize(
    ("arguments", "body", "cause"),
    [
        ("'a'", UNSUPPORTED, "The known bug is another, a NumericsError"),
        ("'a'", "assert False", "assert False"),
        ("'a'", "pass", "does not show it"),
        ("'a', raises=CheckError", "tvmir.check(torch.neg, 'x', x, x)", "SourceError"),
        ("'a', raises=CheckError", "tvmir.check(torch.neg, x, frontend='no')", "unknown frontend"),
        ("'a', target='cuda'", WRONG, "NumericsError"),
        ("'a', release='<0.2'", WRONG, "NumericsError"),
        ("", WRONG, "missing 1 required positional argument: 'reason'"),
        ("' '", WRONG, "needs a reason"),
        ("'a', raises=ValueError", WRONG, "raises= takes ConversionError"),
        ("'a', raises=SnapshotError", WRONG, "raises= takes ConversionError"),
        ("'a', release='0.26'", WRONG, "is not a version specifier"),
        ("'a', release=0.26", WRONG, "is not a version specifier"),
        ("'a', strict=True", WRONG, "unexpected keyword argument 'strict'"),
    ],
)
def test_it_excuses_nothing_else(project, arguments, body, cause):
    marked(project, arguments, body)
    project.bless().expect(cause, failed=1)


def test_only_the_check_that_shows_it_gets_the_header(project):
    marked(project, "'flips'", RIGHT, WRONG.replace("x)", "x, name='b')"))
    second = A.replace(".txt", "+b.txt")
    project.bless().expect(xfailed=1, changed=[A, second])
    assert ["known bug" in project.read(name) for name in (A, second)] == [False, True]


def test_a_bug_of_one_release_writes_a_variant(project, release):
    number = "{}.{}".format(*release)
    marked(project, f"'flips', release='=={number}'", WRONG)
    project.bless().expect(xfailed=1, changed=[f"snapshots/test_a/test_a@{number}.txt"])
    project.run().expect(xfailed=1)


def test_a_bug_of_one_target_has_one_snapshot_for_all(project):
    marked(project, "'flips', target='cuda'", RIGHT)
    project.bless("--tvm-target=llvm").expect(passed=1, changed=[A])
    assert "# known bug: flips (on cuda)" in project.read(A)
    marked(project, "'flips', target='llvm'", WRONG)
    project.bless("--tvm-target=llvm").expect(xfailed=1, changed=[A])
    marked(project, "'flips', target='llvm'", RIGHT)
    project.run("--tvm-target=llvm").expect("The known bug is gone", failed=1)


@pytest.mark.parametrize(
    ("raises", "before", "after", "shows_as"),
    [
        (
            "NumericsError",
            "tvmir.check(lambda x: (-x, x + 1), x, reference=(x, x + 1))",
            "tvmir.check(lambda x: (-x, x + 1), x, reference=(x, x))",
            "NumericsError in the values of outputs 0, 1",
        ),
        (
            "NumericsError",
            "tvmir.check(lambda x: (-x, x + 1), x, reference=(x[:2], x[:2]))",
            "tvmir.check(lambda x: (-x, x + 1), x, reference=(x[:2], (x + 1).int()))",
            "NumericsError in the shape of output 0 and the dtype of output 1",
        ),
        (
            "NumericsError",
            "tvmir.check(lambda x: (-x, x.abs()), x, reference=lambda x: (x, x))",
            "tvmir.check(lambda x: (-x, x.abs()), x, reference=lambda x: (x, x), more_inputs=[-x])",
            "NumericsError in the values of outputs 0, 1",
        ),
        (
            "ConversionError",
            "tvmir.check(lambda x: x.neg() // 3, x.long())",
            "import checks; checks.plant(pytest.MonkeyPatch(), 'neg.default', lambda x: typo); "
            "tvmir.check(lambda x: x.neg() // 3, x.long())",
            "ConversionError from NameError in <lambda>",
        ),
    ],
    ids=["second output", "another aspect", "second sample", "another converter"],
)
def test_it_fails_when_the_bug_shows_otherwise(project, raises, before, after, shows_as):
    marked(project, f"'a', raises={raises}", before)
    project.bless().expect(xfailed=1, changed=[A])
    marked(project, f"'a', raises={raises}", after)
    project.bless().expect("not how the known bug showed", f"it shows as:  {shows_as}\n", failed=1)
    marked(project, f"'a and b', raises={raises}", after)
    project.bless().expect(xfailed=1, changed=[A])


@pytest.mark.parametrize("update", [[], ["--snapshot-update"]])
def test_another_torch_is_named_first_and_is_no_reason_to_remove_the_marker(project, update):
    marked(project, "'flips'", WRONG)
    project.bless().expect(xfailed=1, changed=[A])
    project.write(A, re.sub(r"torch 2\.\d+", "torch 2.1", project.read(A)).encode())
    project.run().expect(xfailed=1)
    marked(project, "'flips'", RIGHT)
    run = project.run(*update).expect(
        "he snapshot was made with torch 2.1, this is torch 2.", failed=1
    )
    assert "Remove the" not in run.output
    assert ("SnapshotError: the snapshot was made with" in run.output) != bool(update)
