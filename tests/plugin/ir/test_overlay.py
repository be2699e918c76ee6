"""0.26's real importer, edited as a contributor would."""

import shutil

import pytest
from projects import release_folder

A = "snapshots/test_a/test_a.txt"
TRANSLATOR = "tvm-src/python/tvm/relax/frontend/torch/base_fx_graph_translator.py"
SPLIT = "def test_a(tvmir): tvmir.check(lambda x: x.split(6), torch.arange(10.0), frontend='fx')"
FIX = """
def _fixed_split(self, node):
    x, size = self.env[node.args[0]], node.args[1]
    return self.block_builder.emit(relax.op.split(x, list(range(size, 10, size))))
BaseFXGraphImporter._split = _fixed_split
"""


@pytest.fixture
def checkout(project):
    frontends = release_folder("0.26") / "tvm/relax/frontend"
    copy = project.path / "tvm-src/python/tvm/relax/frontend"
    shutil.copytree(frontends, copy, ignore=shutil.ignore_patterns("__pycache__"))
    project.write("pytest.ini", "[pytest]\ntvm_base_release = 0.27\nnorecursedirs = tvm-src")
    project.test(SPLIT)
    return lambda edit: project.write(TRANSLATOR, project.read(TRANSLATOR) + edit)


def test_the_loop_from_failure_to_blessed_fix(project, checkout):
    overlay = "--tvm-overlay=tvm-src"
    project.bless(overlay, release="0.26").expect(
        "tvmir: overlay of ", f"converted by _split ({TRANSLATOR}:", failed=1
    )
    checkout(FIX)
    project.write("early.py", "import tvm.relax.frontend.torch")
    # With TVM imported before the overlay, by a plugin, and in workers and their children.
    arguments = "-n", "1", "--tvm-isolate=all", "-p", "early"
    project.bless(overlay, *arguments, release="0.26").expect(passed=1, changed=[A])
    assert "indices_or_sections=[6]" in project.read(A)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("from tvm.relax import NewThing", "mismatch of checkout and installed TVM"),
        (FIX.replace("relax.op.split", "relax.op.new_split"), "mismatch of checkout and installed"),
        ("def broken(:", "the checkout has a mistake: SyntaxError"),
    ],
    ids=["import", "conversion", "typo"],
)
def test_a_checkout_that_does_not_fit(project, checkout, edit, cause):
    checkout(edit)
    project.test("@pytest.mark.tvm_known_bug('a', raises=ConversionError)\n" + SPLIT)
    run = project.bless("--tvm-overlay=tvm-src", release="0.26")
    assert run.expect(cause, "base_fx_graph_translator.py").ret in (
        pytest.ExitCode.TESTS_FAILED,
        pytest.ExitCode.USAGE_ERROR,
    )


def test_any_other_path_is_a_usage_error(project):
    run = project.run("--tvm-overlay=.").expect("is not a TVM checkout: it has no python/tvm/relax")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
