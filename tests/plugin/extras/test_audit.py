"""--tvm-audit on tests in the style of TVM's own, which compare structure and run nothing."""

import pytest

HELPERS = """
import random, onnx.parser, tvm_ffi
from torch import nn
from tvm.relax.frontend.onnx import from_onnx
from tvm.relax.frontend.torch import from_exported_program as convert, from_fx

class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
    def forward(self, x):
        return self.function(x)

def verify_model(function, example=x, **options):
    exported = torch.export.export(Calls(function), (example,))
    assert tvm_ffi.structural_equal(convert(exported, **options), convert(exported, **options))

def verify_fx(function, info, **options):
    assert from_fx(torch.fx.symbolic_trace(Calls(function)), info, **options)["main"].params

def verify_onnx(graph):
    from_onnx(onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 18]> g ' + graph))
"""


def test_right_modules_are_verified_and_the_test_sees_nothing(project):
    project.test(HELPERS + """
def test_a():
    state = random.getstate(), torch.get_rng_state().tolist()
    verify_model(torch.relu, unwrap_unit_return_tuple=True)
    verify_fx(lambda x: (x + 1, x * 2), [([2, 3], "float32")], no_bind_return_tuple=True)
    verify_onnx("(float[n] x) => (float[n] y) { y = Neg(x) }")
    assert state == (random.getstate(), torch.get_rng_state().tolist())
    verify_model(nn.Linear(4, 2), keep_params_as_input=True)
    verify_fx(nn.Embedding(5, 2), [([3], "int64")], keep_params_as_input=True)
def test_b(tvmir):
    with pytest.raises(SnapshotError):
        tvmir.check(torch.relu, x)
""")  # fmt: skip
    summary = "audit: 7 imports, 7 verified, 0 wrong, 0 not judged"
    project.run("--tvm-audit", "-W", "error::UserWarning").expect(summary, passed=2)


def test_a_green_test_of_a_wrong_module_fails_with_the_diagnosis(project):
    project.test(HELPERS + """
def test_wrong():
    verify_fx(torch.relu, [([4], "float32")])
    verify_fx(lambda x: x.std(0), [([4], "float32")])
    print("reached", "the end")
def test_unbuildable():
    verify_fx(nn.PixelShuffle(2), [([1, 4, 2, 2], "float32")])
""")  # fmt: skip
    project.run().expect(passed=2)
    project.bless("--tvm-audit").expect(
        "NumericsError: output 0 on llvm differs from PyTorch (fx frontend)",
        "first wrong op: Tensor.std",
        "repro: ",
        "in import 2 of the test",
        "reached the end",
        "BuildError",
        "1 verified, 2 wrong",
        failed=2,
    )


def test_a_bug_of_the_plugin_is_not_taken_for_something_that_cannot_be_judged(project):
    project.test(HELPERS + """
from pytest_tvmir.check.judge import judge
judge.Trial = None
def test_a():
    try:
        verify_fx(torch.relu, [([4], "float32")])
    except Exception:
        pass
""")  # fmt: skip
    run = project.run("--tvm-audit").expect("this is a bug in pytest-tvmir", "TypeError", failed=1)
    assert "0 wrong, 0 not judged" in run.output


def test_what_cannot_be_judged_is_listed(project):
    project.test(HELPERS + """
def test_empty():
    verify_model(torch.empty_like)
def test_random():
    verify_fx(nn.Dropout(), [([40], "float32")])
def test_junk_indices():
    verify_model(nn.Embedding(3, 2), torch.tensor([7, 99]))
def test_nan():
    verify_model(torch.relu, x * torch.inf)
def test_raises():
    with pytest.raises(AssertionError, match="Unsupported"):
        verify_model(torch.lgamma)
""")  # fmt: skip
    run = project.run("--tvm-audit").expect(
        "FAILED: the audit judged nothing",
        "0 verified, 0 wrong, 8 not judged",
        "test_empty: the result is unspecified (uninitialised memory)",
        "test_random: the result is unspecified (random)",
        "test_junk_indices: PyTorch cannot run the model: IndexError",
        "test_nan: the inputs hold NaN",
        "test_raises: the importer raised AssertionError",
        passed=5,
    )
    assert run.ret == pytest.ExitCode.TESTS_FAILED
