"""What a build of TVM may lack or call itself, unlike a wheel."""

import pytest

A = "snapshots/test_a/test_a.txt"
TESTS = """
def test_first(): open("ran", "w").close()
def test_a(tvmir): tvmir.check(torch.neg, x, frontend="fx")
"""
NO_LLVM = """
import tvm, tvm_ffi
from pytest_tvmir.check.running.installation import load_tvm
tvm_ffi.remove_global_func("target.build.llvm")
load_tvm.cache_clear()
"""


def call_it(project, version):
    project.write(
        "conftest.py",
        f"""
        import tvm
        from pytest_tvmir.check.running.installation import load_tvm
        tvm.__version__ = {version!r}
        load_tvm.cache_clear()
        """,
    )


@pytest.mark.parametrize("arguments", [[], ["-n", "1"], ["--tvm-sweep=onnx"]], ids=str)
@pytest.mark.slow
def test_without_llvm_no_test_runs(project, arguments):
    project.write("conftest.py", NO_LLVM)
    project.test(TESTS)
    run = project.bless(*arguments).expect("was built without LLVM", "Set USE_LLVM to ON")
    assert run.ret != pytest.ExitCode.OK


def test_other_tests_need_no_llvm(project):
    project.write("conftest.py", NO_LLVM)
    project.test(TESTS)
    project.run("-k", "first").expect(passed=1, changed=["ran"])


def test_with_the_runtime_alone_the_cause_is_named(project):
    project.test(TESTS)
    run = project.run(fresh=True, env={"TVM_USE_RUNTIME_LIB": "1"})
    run.expect("only TVM's runtime library is loaded", "TVM_USE_RUNTIME_LIB is set")


@pytest.mark.parametrize("version", ["0.26.1.dev0", "0.26.0.post2.dev3+gabc"])
def test_an_edit_of_a_release_still_counts_as_that_release(project, version):
    call_it(project, version)
    project.test("""
        @pytest.mark.tvm_known_bug("planted", release="==0.26")
        def test_a(tvmir): tvmir.check(torch.neg, x, frontend="fx", reference=torch.abs)
    """)
    project.bless().expect(xfailed=1, changed=["snapshots/test_a/test_a@0.26.txt"])


@pytest.mark.parametrize(
    ("stated", "applying", "others"),
    [
        ("", ["<0.26", ">0.25", "<0.99"], ["==0.26", ">=0.26", "<=0.25"]),
        ("0.26", ["==0.26", "<0.27"], ["<0.26", ">0.26"]),
        ("0.27.dev0", [">0.26", "<0.27"], ["==0.26", "==0.27"]),
    ],
)
def test_a_build_stands_between_two_releases(project, stated, applying, others):
    call_it(project, "0.26.dev0")
    project.write("pytest.ini", f"[pytest]\ntvm_release = {stated}")
    project.test(f"""
        @pytest.mark.parametrize("n", [
            pytest.param(n, marks=pytest.mark.tvm_known_bug("flips", release=release))
            for n, release in enumerate({applying + others})
        ])
        def test_a(tvmir, n):
            tvmir.check(torch.neg, x, frontend="fx", reference=x if n < {len(applying)} else -x)
    """)
    project.bless().assert_outcomes(xfailed=len(applying), passed=len(others))


@pytest.mark.parametrize(
    ("version", "written"),
    [("0.26.dev0", A.replace(".txt", "@0.26.txt")), ("0.27.dev0", A), ("0.28.dev0", A)],
)
def test_a_build_uses_the_snapshots_of_the_coming_release(project, version, written):
    call_it(project, version)
    project.write("pytest.ini", "[pytest]\ntvm_base_release = 0.27")
    project.test(TESTS)
    project.bless("-k", "not first").expect(passed=1, changed=[written])
