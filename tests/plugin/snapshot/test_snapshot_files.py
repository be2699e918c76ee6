"""Snapshot paths, release variants, and files that are damaged or were saved elsewhere."""

import os
import random
import re
from pathlib import PureWindowsPath

import pytest

from pytest_tvmir.snapshot import format
from pytest_tvmir.snapshot.files import TestIdentity
from pytest_tvmir.snapshot.format import BugLine, Entry

A = "snapshots/test_a/test_a.txt"
NEG = "def test_a(tvmir): tvmir.check(torch.neg, x, frontend='fx')"
EXP = NEG.replace("neg", "exp")
AWKWARD_IDS = [
    *("a/b", "a:b", "ab", "a_b", "a\\b", "..", "../../up", "/abs", "Add", "add", "ADD", "a]+b"),
    *("é" * 100, "x" * 300, "x" * 301, "a b ", "nul", "a@0.26", '*?<>|"', "$(touch pwned)", "a\nb"),
]


def is_legal_everywhere(name):
    return (
        len(name.encode()) <= 255
        and not re.search(r'[<>:"/\\|?*\x00-\x1f]|[. ]$', name)
        and name.partition(".")[0].upper() not in {"CON", "NUL", "AUX", "PRN", "COM1", "LPT1"}
        and PureWindowsPath(name).name == name
    )


def test_paths(project):
    project.test(
        """
        @pytest.mark.parametrize("op", ["ReLU"])
        def test_a(tvmir, op):
            tvmir.check(torch.neg, x, frontend="fx")
            tvmir.check(torch.abs, x, frontend="fx", name="second")
        class TestB:
            def test_c(self, tvmir, monkeypatch):
                monkeypatch.chdir("/")
                tvmir.check(torch.neg, x, frontend="fx")
        """,
        "tests/sub/test_m.py",
    )
    project.write("pytest.ini", "[pytest]\ntvm_snapshot_dir = ir")
    names = ["test_a[ReLU]", "test_a[ReLU]+second", "TestB.test_c"]
    project.bless().expect(passed=2, changed=[f"ir/sub/test_m/{name}.txt" for name in names])


def test_modules_inside_and_outside_tests_do_not_share_a_folder(project):
    project.test(NEG)
    project.test(EXP, "tests/test_a.py")
    changed = [A, "snapshots/tests/test_a/test_a.txt"]
    project.bless("--import-mode=importlib").expect(passed=2, changed=changed)


def test_any_id_gets_a_legal_file_of_its_own(project):
    project.test(f"""
        @pytest.mark.parametrize("n", range({len(AWKWARD_IDS)}), ids={AWKWARD_IDS!r})
        def test_a(tvmir, n):
            tvmir.check(torch.neg, torch.ones(n + 1), frontend="fx", unverified="for its name")
    """)
    written = project.bless().changed
    assert len({name.lower() for name in written}) == len(AWKWARD_IDS)
    assert {name.rpartition("/")[0] for name in written} == {"snapshots/test_a"}
    assert all(is_legal_everywhere(name.rpartition("/")[2]) for name in written)
    project.run().expect(passed=len(AWKWARD_IDS))
    project.run("test_a.py::test_a[Add]").expect(passed=1)


def test_a_new_file_has_no_blank_and_an_old_one_keeps_its_name(project):
    test = """
        @pytest.mark.parametrize("_", [0], ids=["(2, 3)"])
        def test_a(tvmir, _):
            tvmir.check(lambda x: torch.{}(x), x, unverified="a", name="a b")
    """
    project.test(test.format("neg"))
    (new,) = project.bless().changed
    assert " " not in new
    old = "snapshots/test_a/test_a[(2, 3)]+a b.txt"
    (project.path / new).rename(project.path / old)
    project.run("--tvm-prune").expect(passed=1)
    project.test(test.format("exp"))
    project.bless().expect(passed=1, changed=[old])


def test_different_identities_never_share_a_path():
    rng = random.Random(0)

    def text():
        return "".join(rng.choices("ab./[]+@~_ é\\", k=rng.randint(1, 4)))

    keys = {
        (
            rng.choice(["con", "t", text()]),
            rng.choice([None, text()]),
            rng.choice([None, text()]),
            r,
        )
        for r in rng.choices([None, "0.26"], k=20_000)
    }
    paths = {TestIdentity(("m",), test, id).path(name, r) for test, id, name, r in keys}
    assert len(paths) == len(keys)
    assert all(len(path.parts) == 2 and is_legal_everywhere(path.name) for path in paths)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " \t\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: f"\n{text}\n\n".encode(),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "trailing-blanks", "no-final-newline", "blank-lines"],
)
def test_a_resaved_snapshot_is_equal_and_left_alone(project, resave):
    project.test(NEG)
    project.bless().expect(passed=1, changed=[A])
    project.write(A, resave(project.read(A)))
    project.bless().expect(passed=1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\n<<<<<<< HEAD\nb\n=======\nc\n>>>>>>> fix\n", "merge conflict markers at line 2"),
        (b"# pytest-tvmir format 4\ndef main(): ...\n", "Upgrade pytest-tvmir"),
        (b"# A licence\n\n# pytest-tvmir format 4, new\n", "Upgrade pytest-tvmir"),
        (b"\x80\x81", "is not UTF-8 text"),
    ],
)
def test_an_unusable_snapshot_is_named_and_kept(project, content, cause):
    project.test(NEG)
    project.write(A, content)
    project.run().expect(f"SnapshotError: {A}", cause, failed=1)
    project.bless().expect(cause, failed=1)


def test_comments_above_the_format_line_are_kept_and_not_compared(project):
    licence = "# Licensed to you.\n#\n# known bug: none\n\n"
    project.test(NEG)
    project.bless().expect(passed=1, changed=[A])
    project.write(A, (licence + project.read(A)).encode())
    project.bless().expect(passed=1)
    project.test(EXP)
    project.bless().expect(passed=1, changed=[A])
    assert project.read(A).startswith(f"{licence}# pytest-tvmir format 3, torch 2.")


def test_format_1_is_rewritten_only_when_there_is_more_to_say(project):
    def as_format_1():
        lines = project.read(A).splitlines(keepends=True)[1:]
        kept = [line for line in lines if not line.startswith(("# shows as", "# not run"))]
        project.write(A, "".join(["# pytest-tvmir format 1\n", *kept]).encode())

    two_functions = """
        import tvm
        from tvm import relax
        def test_a(tvmir):
            var = relax.Var("x", relax.TensorType([4], "float32"))
            named = {n: relax.Function([var], var).with_attr("global_symbol", n) for n in ("main", "b")}
            module = tvm.IRModule({n: relax.utils.copy_with_new_vars(f) for n, f in named.items()})
            tvmir.check(relax.transform.Normalize()(module), x, reference=x)
    """
    known_bug = "@pytest.mark.tvm_known_bug('a')\n" + NEG.replace("x, f", "x, reference=x, f")
    for test, outcome, changed in [
        (NEG, "passed", []),
        (known_bug, "xfailed", [A]),
        (two_functions, "passed", [A]),
    ]:
        project.test(test)
        project.bless().assert_outcomes(**{outcome: 1})
        whole = project.read(A)
        as_format_1()
        project.run("-W", "error").expect(**{outcome: 1})
        project.bless().expect(changed=changed, **{outcome: 1})
        assert (project.read(A) == whole) == bool(changed)


def test_an_update_writes_through_a_symbolic_link(project):
    project.test(NEG)
    project.bless().expect(passed=1, changed=[A])
    (project.path / A).rename(project.path / "snapshots/test_a/real.txt")
    (project.path / A).symlink_to("real.txt")
    project.test(EXP)
    project.bless("--tvm-prune").expect(passed=1, changed=[A, "snapshots/test_a/real.txt"])
    assert (project.path / A).is_symlink()


def test_a_file_in_place_of_the_folder(project):
    project.test(NEG)
    project.write("snapshots", "mine")
    project.bless().expect(f"cannot read {A}: Not a directory", failed=1)


@pytest.mark.parametrize(("mode", "cause"), [(0o555, "is read-only"), (0, "Permission denied")])
def test_a_folder_without_permission(project, mode, cause):
    project.test(NEG)
    project.bless()
    # Root may do anything, so the run gives that up, and keeps only its access to Python's files.
    project.write(
        "conftest.py",
        """
        import ctypes, os
        if os.geteuid() == 0:
            header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            ctypes.CDLL(None).capset(header, no_capabilities)
        """,
    )
    project.test(EXP)
    before = project.read(A)
    os.chmod(project.path / "snapshots/test_a", mode)
    try:
        project.bless().expect(cause, failed=1)
    finally:
        os.chmod(project.path / "snapshots/test_a", 0o755)
    assert project.read(A) == before


def test_a_reason_stays_on_its_header_line():
    for reason in ["a\nb", "a\r\n=======\n", "a\u2028b\x85c\x0b", "\udc80 \x1b[0m", " größe "]:
        text = format.text_of(Entry(bugs=(BugLine(reason),)))
        assert len(text.splitlines()) == 1
        assert format.decode(format.encode(format.Document(text))).text == text


class TestVariants:
    @pytest.fixture
    def variant(self, release):
        return "snapshots/test_a/test_a@{}.{}.txt".format(*release)

    @pytest.fixture
    def older(self, project):
        """A project whose base files come from a release later than this one."""
        project.test(NEG)
        project.bless()
        project.write("pytest.ini", "[pytest]\ntvm_base_release = 9.0")
        return project

    def test_none_where_the_release_agrees(self, older):
        older.bless().expect(passed=1)

    def test_one_where_it_differs(self, older, variant):
        older.test(EXP)
        older.run().expect(f"differs from {A}", f"To write {variant}", failed=1)
        older.bless().expect(passed=1, changed=[variant])
        older.test(NEG)
        older.run().expect(f"differs from {variant}", failed=1)
        older.bless().expect(passed=1, changed=[variant])
        older.run("--tvm-prune").expect(f"deleted {variant}", passed=1, changed=[variant])

    def test_the_base_release_ignores_a_variant(self, project, variant, release):
        project.write("pytest.ini", "[pytest]\ntvm_base_release = {}.{}".format(*release))
        project.write(variant, "stale")
        project.test(NEG)
        project.bless().expect(passed=1, changed=[A])

    def test_a_bad_base_release(self, project):
        project.write("pytest.ini", "[pytest]\ntvm_base_release = newest")
        project.run().expect("tvm_base_release is 'newest', not a release such as 0.27")
