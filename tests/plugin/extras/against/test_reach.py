"""Which cases an edit selects, and when it counts as reached. No TVM is needed."""

from pathlib import Path

import pytest

from pytest_tvmir.core.case import Lowering
from pytest_tvmir.extras.against.patch import Base, Patch
from pytest_tvmir.extras.against.reach import Reach
from pytest_tvmir.extras.against.tracing import FunctionId, Trace

FILE = "relax/frontend/onnx/onnx_frontend.py"
TABLE = ", ".join(f'"Op{n}": Op{n}' for n in range(6))
SOURCE = f'''import functools
from tvm.script import tirx as T
EPSILON = 1e-5
def used(x, axis=0):
    """Says what it does."""
    return x + EPSILON + remembered() + kernel
def unused(x):
    return x * 2
class Binary:
    op = None
    def convert(self):
        return self.op
class Sub(Binary):
    op = "subtract"
def _get_convert_map():
    return {{"Sub": Sub, "Made": factory(1), {TABLE}}}
def factory(n):
    return lambda: n + 7
@T.prim_func
def kernel(a):
    a[0] = 3
@functools.cache
def remembered():
    return 4
register_legalize("relax.tanh", legalizer(topi.tanh))
'''
USED, CONVERT = FunctionId(FILE, 4, "used"), FunctionId(FILE, 11, "convert")
AT_IMPORT = {FunctionId(FILE, 15, "_get_convert_map"), FunctionId(FILE, 17, "factory")}
CASES = {
    "used": Trace({USED, *AT_IMPORT}, operators={"Op1"}),
    "sub": Trace({CONVERT, *AT_IMPORT}, operators={"Sub"}),
    "made": Trace(AT_IMPORT, operators={"Made", "relax.tanh"}),
    "refused": Trace(AT_IMPORT, operators={"Det"}),
    "torch": Trace({FunctionId("relax/frontend/torch/fx_translator.py", 1, "from_fx")}),
}
ALL_OF_ONNX = "used sub made refused"


def reach_of(old, new, file=FILE, package=Path("nowhere")):
    assert old in SOURCE
    python = {file: (SOURCE.encode(), SOURCE.replace(old, new).encode())}
    reach = Reach(Patch(Base("main", Path()), "", None, package, [file], python, {}))
    reach.add_at_import(Trace(AT_IMPORT))
    return reach


@pytest.mark.parametrize(
    ("old", "new", "title", "selected"),
    [
        ("x + EPSILON", "x - EPSILON", "used", "used"),
        ("axis=0", "axis=1", "the signature of used", "used"),
        ("x * 2", "x * 3", "unused", ""),
        ("def unused", "def helper(): return 1\ndef unused", "helper", ""),
        ("def unused(x):\n    return x * 2\n", "", "unused", ""),
        ('"subtract"', '"subtract"\n    def _impl_v9(self): return 1', "Sub._impl_v9", "sub"),
        ("op = None", "op = None\n    def _impl_v9(self): return 1", "Binary._impl_v9", "sub"),
        ("1e-5", "1e-1", "EPSILON = 0.1", "used"),
        ('"subtract"', '"add"', "Sub.op = 'add'", "sub"),
        ("class Binary:", "class Binary(int):", "class Binary", "sub"),
        ('"Op1": Op1', '"Op1": Op2', "'Op1': Op2", "used"),
        ('"Op1": Op1', '"Op1": Op1, "Det": Sub', "'Det': Sub", "refused"),
        ("    return lambda", "    n += 1\n    return lambda", "factory", "made"),
        ("topi.tanh", "topi.sinh", "register_legalize('relax.tanh', legalizer(topi.sinh))", "made"),
        ("a[0] = 3", "a[0] = 5", "kernel", "used"),
        ("return 4", "return 5", "remembered", "used"),
        ("class Binary:", "Other.used = unused\nclass Binary:", "Other.used = unused", ALL_OF_ONNX),
        ("def unused", "@register\ndef hook(): return 1\ndef unused", "hook", ALL_OF_ONNX),
    ],
)
def test_each_kind_of_edit_selects_its_users(old, new, title, selected):
    reach = reach_of(old, new)
    assert [edit.label.rpartition(" (")[0] for edit in reach.edits] == [title]
    assert [name for name, trace in CASES.items() if reach.may_affect(trace)] == selected.split()
    assert set(reach.rank_operators(CASES)) == set(selected.split())


def test_a_statement_with_unknown_users_outside_the_frontends_selects_every_case():
    reach = reach_of("EPSILON = 1e-5", "configure(1e-1)", "topi/math.py")
    assert all(map(reach.may_affect, CASES.values()))


@pytest.mark.parametrize(("name", "selected"), [("x", ["used"]), ("y", ["used", "other"])])
def test_an_import_that_many_files_have_selects_the_users_in_its_own(tmp_path, name, selected):
    for number in range(30):
        (tmp_path / f"module_{number}.py").write_text(f"import {name}")
    file = "topi/math.py"
    reach = reach_of("import functools", f"import functools\nimport {name}", file, tmp_path)
    traces = {"used": Trace({USED._replace(file=file)}), "other": Trace()}
    assert [case for case, trace in traces.items() if reach.may_affect(trace)] == selected


@pytest.mark.parametrize("differs", [True, False])
def test_a_declaration_is_reached_only_by_a_case_that_shows_it(differs):
    reach = reach_of('"subtract"', '"add"')
    assert reach.gaps(reach.reached(CASES["used"], CASES["used"], differs))[0]
    reached = reach.reached(CASES["sub"], CASES["sub"], differs)
    assert (reach.gaps(reached) == ([], [])) == differs


def test_comments_docstrings_and_layout_are_no_edit():
    assert reach_of("Says what", "Tells what").changes_nothing
    assert reach_of("x * 2", "(x*2)  # A comment.").changes_nothing


@pytest.mark.parametrize(
    ("file", "sweeps", "lowering"),
    [
        (FILE, ["onnx"], Lowering.NONE),
        ("relax/frontend/torch/fx_translator.py", ["opinfo-fx"], Lowering.NONE),
        (
            "relax/frontend/torch/base_fx_graph_translator.py",
            ["opinfo", "opinfo-fx"],
            Lowering.NONE,
        ),
        ("relax/frontend/tflite/tflite_frontend.py", [], Lowering.NONE),
        ("relax/frontend/common.py", ["onnx", "opinfo"], Lowering.NONE),
        ("topi/math.py", ["gradients", "passes", "onnx", "opinfo"], Lowering.LEGALIZED),
        ("relax/op/_op_gradient.py", ["gradients"], Lowering.NONE),
        ("relax/transform/legalize_ops/grad.py", ["gradients", "passes"], Lowering.LEGALIZED),
        ("relax/transform/an_optional_pass.py", ["passes"], Lowering.NONE),
        ("s_tir/schedule/schedule.py", ["tir", "onnx", "opinfo"], Lowering.RESULT),
        ("s_tir/dlight/gpu/fallback.py", ["onnx", "opinfo"], Lowering.RESULT),
    ],
)
def test_the_sweeps_that_a_file_can_reach(file, sweeps, lowering):
    reach = reach_of("x * 2", "x * 3", file)
    assert (reach.sweeps(), reach.lowering, reach.shows_in_ir) == (sweeps, lowering, True)


def test_only_a_run_shows_an_edit_to_the_runtime():
    assert not reach_of("x * 2", "x * 3", "runtime/vm.py").shows_in_ir
