"""Which cases an edit selects, and when it counts as reached. No TVM is needed."""

from pathlib import Path

import pytest
from pytest_tvmir.modes.against.changed_code import Call, edits_between

from pytest_tvmir.modes.against.patch import Base, Patch
from pytest_tvmir.modes.against.reach import Reach
from pytest_tvmir.modes.against.tracing import Trace

FILE = "relax/frontend/onnx/onnx_frontend.py"
TABLE = ", ".join(f'"Op{n}": Op{n}' for n in range(8))
SOURCE = f'''import functools
from tvm.script import tirx as T
EPSILON = 1e-5
def used(x, axis=0):
    """Says what it does."""
    return x + EPSILON
def unused(x):
    return x * 2
class Sub:
    op = "subtract"
    def convert(self):
        return self.op
def table():
    return {{{TABLE}}}
@T.prim_func
def kernel(a):
    a[0] = 3
@functools.cache
def remembered():
    return 4
'''
USED, TABLE_CALL, CONVERT = (
    Call(FILE, 4, "used"),
    Call(FILE, 13, "table"),
    Call(FILE, 11, "convert"),
)
TORCH = Call("relax/frontend/torch/fx_translator.py", 1, "from_fx")


def reach_of(old, new, file=FILE):
    assert old in SOURCE
    python = {file: (SOURCE.encode(), SOURCE.replace(old, new).encode())}
    return Reach(Patch(Base("main", Path()), "", None, Path(), [file], python, {}))


@pytest.mark.parametrize(
    ("old", "new", "title", "selects_a_case_that_calls_used"),
    [
        ("x + EPSILON", "x - EPSILON", "used", True),
        ("axis=0", "axis=1", "the signature of used", True),
        ("x * 2", "x * 3", "unused", False),
        ("def unused", "def _helper(): return 1\ndef unused", "_helper", False),
        (
            "    def convert",
            "    def _impl_v9(self): return 1\n    def convert",
            "Sub._impl_v9",
            True,
        ),
        ("def unused(x):\n    return x * 2\n", "", "unused", True),
        ("1e-5", "1e-1", "EPSILON = 0.1", True),
        ('"subtract"', '"add"', "Sub.op = 'add'", True),
        ("class Sub:", "class Sub(int):", "class Sub", True),
        ('"Op1": Op1', '"Op1": Op2', "'Op1': Op2", True),
        ("class Sub:", "alias = used\nclass Sub:", "alias = used", True),
        ("a[0] = 3", "a[0] = 5", "kernel", True),
        ("return 4", "return 5", "remembered", True),
    ],
)
def test_each_kind_of_edit(old, new, title, selects_a_case_that_calls_used):
    reach = reach_of(old, new)
    assert [edit.label.rpartition(" (")[0] for edit in reach.edits] == [title]
    assert reach.may_affect({USED}, at_import=()) == selects_a_case_that_calls_used
    assert not reach.may_affect({TORCH}, at_import=())
    assert reach.gaps(reach.reached(Trace({TABLE_CALL}), {TABLE_CALL}, differs=True))[0]


def test_a_declaration_outside_the_frontends_selects_every_case():
    assert reach_of("1e-5", "1e-1", "topi/math.py").may_affect({TORCH}, at_import=())


def test_a_function_that_runs_at_import_is_like_a_declaration():
    assert reach_of("x * 2", "x * 3").may_affect({USED}, at_import={Call(FILE, 7, "unused")})


@pytest.mark.parametrize(("differs", "is_reached"), [(True, True), (False, False)])
def test_a_declaration_is_reached_only_by_a_case_that_shows_it(differs, is_reached):
    reach = reach_of('"subtract"', '"add"')
    reached = reach.reached(Trace({CONVERT}), {CONVERT}, differs)
    assert (reach.gaps(reached) == ([], [])) == is_reached


def test_comments_docstrings_and_layout_are_no_edit():
    edited = "# A comment.\n" + SOURCE.replace("Says what", "Tells what").replace("x * 2", "(x*2)")
    assert edits_between(FILE, SOURCE.encode(), edited.encode()) == []


@pytest.mark.parametrize(
    ("file", "sweeps"),
    [
        (FILE, ["onnx"]),
        ("relax/frontend/torch/fx_translator.py", ["opinfo-fx"]),
        ("relax/frontend/torch/base_fx_graph_translator.py", ["opinfo", "opinfo-fx"]),
        ("relax/frontend/tflite/tflite_frontend.py", []),
        ("relax/frontend/common.py", ["opinfo", "onnx"]),
        ("topi/math.py", ["opinfo", "onnx"]),
    ],
)
def test_the_sweeps_that_a_file_can_reach(file, sweeps):
    assert reach_of("x * 2", "x * 3", file).sweeps() == sweeps
