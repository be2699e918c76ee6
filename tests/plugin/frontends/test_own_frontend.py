"""A frontend that lives in a conftest, and the names for IR that is only compared."""

import pytest
from building import module_of
from tvm.relax import op

import pytest_tvmir

A = "snapshots/test_a/test_a.txt"
IMPORTER = """
import numpy as np
from tvm import relax

class Gain:
    def __init__(self, *values):
        self.values = np.array(values, "float32")

def from_gain(model, sign=1):
    x, builder = relax.Var("x", relax.TensorType(model.values.shape, "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(x * relax.const(model.values * sign))
    return builder.get()
"""
CONFTEST = """
import pytest_tvmir
from gains import Gain, from_gain

class GainFrontend(pytest_tvmir.Frontend):
    name, framework, importer = "gain", "numpy", "gains.from_gain"

    @classmethod
    def accepts(cls, model):
        return isinstance(model, Gain)
    def convert(self):
        return from_gain(self.model, **self.options)
    def run(self, x):
        x *= self.model.values
        return x
    def weights(self):
        return {"values": self.model.values}

def pytest_tvmir_frontends():
    return [GainFrontend]
"""


@pytest.fixture
def gains(project):
    project.write("gains.py", IMPORTER)
    project.write("conftest.py", CONFTEST)
    return lambda code: project.test(f"from gains import *\nmodel = Gain(2, 3.5)\n{code}")


@pytest.mark.parametrize(
    "arguments", ["", "np.ones(2, 'float32')", "frontend='gain'", "options={'sign': 1}"]
)
def test_it_is_checked_like_ours(project, gains, arguments):
    gains(f"def test_a(tvmir): tvmir.check(model, {arguments})")
    project.bless().expect(passed=1, changed=[A])
    assert 'weight("values", f32[2])' in project.read(A)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "options={'sign': -1}",
            "NumericsError: output 0 on llvm differs from numpy (gain frontend)",
        ),
        ("options={'sign': 'a'}", "ConversionError: importing through the gain frontend failed"),
        ("options={'sing': 1}", "did you mean 'sign'"),
        ("np.ones(2)", "SourceError: input x is float64 (2,), but must be"),
        ("frontend='gian'", "did you mean 'gain'"),
    ],
)
def test_and_fails_like_ours(project, gains, arguments, cause):
    gains(f"def test_a(tvmir): tvmir.check(model, {arguments})")
    project.bless().expect(cause, failed=1)


def test_the_audit_watches_its_importer(project, gains):
    gains("def test_right(): from_gain(model)\ndef test_wrong(): from_gain(model, -1)")
    project.run("--tvm-audit").expect("2 imports, 1 verified, 1 wrong", passed=1, failed=1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[GainFrontend]", "[Gain]", "is not a subclass of pytest_tvmir.Frontend"),
        ('= "gain"', '= "fx"', "two frontends have the name 'fx'"),
        ("def run", "def walk", "which lacks run"),
        ("return from_gain(", "from_gain(", "the gain frontend gave a NoneType, not IR"),
    ],
)
def test_a_mistake_in_it_is_named(project, gains, old, new, cause):
    gains("def test_a(tvmir): tvmir.check(model)")
    project.write("conftest.py", CONFTEST.replace(old, new))
    project.bless().expect(cause, failed=1)


def test_the_fixtures_type_is_exported(tvmir):
    assert isinstance(tvmir, pytest_tvmir.Checker)


def test_normal_form_is_the_text_of_a_check(check):
    module = module_of(lambda _, x: op.exp(x), [4])
    text = check(module, unverified="a test").ir
    assert pytest_tvmir.normal_form(module) == pytest_tvmir.normal_form(module["main"]) == text
    with pytest.raises(TypeError, match="takes TVM IR, not a str"):
        pytest_tvmir.normal_form(text)


def test_the_extension_takes_any_ir_on_either_side(project):
    project.test("""
        import tvm
        from tvm import relax, te
        equals = tvm.IRModule.__eq__
        a, var = te.placeholder((2,)), relax.Var("x", relax.TensorType([4], "float32"))
        function = relax.Function([var], var)
        IR = [tvm.IRModule({"main": function}), function, var, relax.Tuple([var]), te.create_prim_func([a, te.compute((2,), lambda i: a[i])])]
        @pytest.mark.parametrize("n", range(len(IR)))
        def test_a(snapshot, n):
            snapshot = snapshot.use_extension(IRExtension)
            assert IR[n] == snapshot
            assert snapshot == IR[n]
            assert IR[n] == IR[n] and not IR[n] == 3
        def test_afterwards():
            assert tvm.IRModule.__eq__ is equals
    """)
    project.bless().assert_outcomes(passed=6)
    project.run().expect("10 snapshots passed", passed=6)


EXTENSION_USERS = """
import tvm
from tvm import relax
equals, ir = tvm.IRModule.__eq__, tvm.IRModule({"main": relax.Function([], relax.const(1))})
@pytest.fixture
def chosen(snapshot): return snapshot.use_extension(IRExtension)
@pytest.fixture
def skips(chosen): pytest.skip()
class TestOverridden:
    @pytest.fixture
    def snapshot(self, snapshot): return snapshot.use_extension(IRExtension)
    def test_it(self, snapshot): assert ir == snapshot
def test_fixture(chosen): assert ir == chosen
def test_call(snapshot): assert ir == snapshot(extension_class=IRExtension)
def test_defaults(snapshot): assert ir == snapshot.with_defaults(extension_class=IRExtension)
def test_skipped(skips): ...
def test_another_extension(snapshot):
    assert [1] == snapshot
    assert tvm.IRModule.__eq__ is equals
"""


def test_only_a_test_that_selects_the_extension_is_patched(project):
    project.test(EXTENSION_USERS)
    project.bless().assert_outcomes(passed=5, skipped=1)
    project.run().expect("5 snapshots passed", passed=5, skipped=1)


def test_the_extension_may_be_the_default(project):
    project.test("""
        import tvm
        from tvm import relax
        equals = tvm.IRModule.__eq__
        def test_a(snapshot): assert relax.const(1) == snapshot
        def test_b(): assert tvm.IRModule.__eq__ is equals
    """)
    flag = "--snapshot-default-extension=pytest_tvmir.IRExtension"
    project.bless(flag).expect(passed=2, changed=["__snapshots__/test_a/test_a.ir"])
    project.run(flag).expect("1 snapshot passed", passed=2)


def test_the_extension_follows_syrupys_rules(project):
    test = """
        from pytest_tvmir import IRExtension
        from tvm import relax
        def test_{}(snapshot):
            ir = relax.op.{}(relax.Var("x", relax.TensorType([4], "float32")))
            assert ir == snapshot.use_extension(IRExtension)
    """
    a, b = (f"__snapshots__/test_a/test_{name}.ir" for name in "ab")
    project.test(test.format("a", "exp"))
    project.bless().expect("1 snapshot generated", passed=1, changed=[a])
    assert "R.exp(x)" in project.read(a)
    project.run().expect("1 snapshot passed", passed=1)
    project.test(test.format("a", "sin"))
    project.run().expect("R.sin(x)", failed=1)
    project.test(test.format("a", "sin").replace("==", "!="))
    project.run().assert_outcomes(passed=1)
    project.test(test.format("b", "sin"))
    project.bless().expect("1 unused snapshot deleted", passed=1, changed=[a, b])
