"""The interpreter tells a program that has no result from one that it cannot run."""

import numpy as np
import pytest
from interpreting import answer, interpreted, kernel

from pytest_tvmir.core.failure import Finding, Kind
from pytest_tvmir.interpreter import CannotInterpret, Interpreter, TooLarge, reading
from pytest_tvmir.ir.releases import tir

ARRAYS = {
    "a": np.arange(8, dtype="float32"),
    "places": np.array([0, 1, 2, 3, 4, 5, 6, 0], "int32"),
    "b": np.ones(8, "float32"),
}
IN_THREADS = 'for i in T.thread_binding(8, thread="threadIdx.x"):'
IN_BLOCKS = 'for i in T.thread_binding(8, thread="blockIdx.x"):'
RACES = {
    "a sum": "for i in T.parallel(8):\n  b[0] = b[0] + a[i]",
    "a scan": "for i in T.parallel(7):\n  b[i + 1] = b[i] + a[i]",
    "a shift in place": "for i in T.parallel(7):\n  b[i] = b[i + 1]",
    "the last write wins": "for i in T.parallel(8):\n  b[i // 2] = a[i]",
    "a histogram": "for i in T.parallel(8):\n  b[places[i]] = b[places[i]] + a[i]",
    "shared scratch": (
        "t = T.alloc_buffer((1,))\nfor i in T.parallel(8):\n  t[0] = a[i]\n  b[i] = t[0]"
    ),
    "a large nest": "for i in T.parallel(999):\n  for j, k in T.grid(999, 999):\n    b[0] += a[1]",
    "a sum over threads": f"{IN_THREADS}\n  b[0] = b[0] + a[i]",
    "threads that count": f"{IN_THREADS}\n  b[0] = b[0] + 1",
    "threads that write their own values": f"{IN_THREADS}\n  b[0] = a[i]",
    "a sum over blocks": f"{IN_BLOCKS}\n  b[0] = b[0] + a[i]",
}
SOUND = {
    "inside a sum": "for k in range(8):\n  for i in T.parallel(8):\n    b[i] = b[i] + a[k]",
    "tiles that overlap": (
        "for i in T.parallel(7):\n  for j in range(2):\n    b[i + j] = a[i + j] * 2"
    ),
    "own scratch": "for i in T.parallel(8):\n  t = T.alloc_buffer((1,))\n  t[0] = a[i]\n  b[i] = t[0]",
    "one writer": "for i in T.parallel(8):\n  if i == 0:\n    b[0] = b[0] + a[i]",
    "two halves": "for i in T.parallel(4):\n  b[i] = b[i + 4]",
    "shared memory": (
        f't = T.alloc_buffer((8,), scope="shared")\n{IN_THREADS}\n  t[i] = a[i]\n  b[i] = t[7 - i]'
    ),
    "threads that write one value": f"{IN_THREADS}\n  b[0] = a[3]",
    "a guarded access": "for i in range(9):\n  b[0] = T.if_then_else(i < 8, a[i], b[0])",
    "unwritten padding that is dropped": (
        "t = T.alloc_buffer((9,))\nfor i in range(8):\n  t[i] = a[i]\n"
        "for i in range(9):\n  t[i] = t[i] * 2\nfor i in range(8):\n  b[i] = t[i]"
    ),
}


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found(name):
    assert interpreted(RACES[name], **ARRAYS).kind is Kind.RACE


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_has_a_result(name):
    assert isinstance(interpreted(SOUND[name], **ARRAYS), tuple)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "for i in range(8):\n  b[i] = a[places[i] + 2]",
            "outside the buffer a of shape [8], at a[8], in `b[i] = a[places[i] + 2]` with i = 6",
        ),
        (
            "t = T.alloc_buffer((2, 4))\nfor i in range(5):\n  t[0, i] = a[i]",
            "at t[0, 4], in `t[0, i] = a[i]` with i = 4",
        ),
        (
            "t = T.alloc_buffer((8,))\nfor i in range(8):\n  t[places[i]] = a[i]\n"
            "for i in range(8):\n  b[i] = T.max(t[i], a[i])",
            "uses t[7], which nothing has written, in `b[i] = T.max(t[i], a[i])` with i = 7",
        ),
        ("for i in range(8):\n  places[i] = 7 // places[i]", "divides an integer by zero"),
        (
            "for i in range(9):\n  if i < 8 and a[i] > 0:\n    b[0] = 1",
            "outside the buffer a of shape [8], at a[8]",
        ),
        (
            "for i in range(8):\n  places[i] = T.Select(i > 0, 7 // i, 0)",
            "divides an integer by zero",
        ),
        (
            "t = T.alloc_buffer((1,))\nif t[0] > 0:\n  b[0] = a[0]\nelse:\n  b[0] = a[0]",
            "uses t[0], which nothing has written",
        ),
    ],
    ids=["by data", "into the next row", "unwritten", "by zero", "and", "select", "a branch"],
)
def test_a_finding_gives_the_statement_and_the_indices(body, words):
    assert words in interpreted(body, **ARRAYS).text


def test_a_variable_must_be_bound():
    function = kernel("for i in range(8):\n  b[i] = a[i]", **ARRAYS)
    loop = function.body
    stray = tir.For(tir.Var("j", "int32"), loop.min, loop.extent, loop.kind, loop.body)
    found = answer(function.with_body(stray), *ARRAYS.values())
    assert "uses the variable i before it is bound" in found.text


def test_only_the_inputs_that_go_wrong_get_the_finding():
    function = kernel("for i in range(8):\n  b[i] = a[places[i]]", **ARRAYS)
    a, places, b = ARRAYS.values()
    samples = [[a, places + shift, b] for shift in (0, 1, 2, 0)]
    answers = Interpreter({"main": function}, 2**23).run("main", samples)
    assert [isinstance(each, Finding) for each in answers] == [False, False, True, False]


def test_what_is_unknown_is_not_guessed(monkeypatch):
    found = interpreted('b[0] = T.call_pure_extern("float32", "mystery", a[0])', **ARRAYS)
    assert isinstance(found, CannotInterpret)
    monkeypatch.setitem(reading._FIELDS, "Add", "a renamed")
    found = interpreted("b[0] = a[0] + a[1]", **ARRAYS)
    assert "Add no longer has the field renamed" in str(found)


def test_the_budget_ends_an_endless_loop():
    function = kernel("while a[1] > 0:\n  b[0] = a[0]", **ARRAYS)
    assert isinstance(answer(function, *ARRAYS.values(), budget=10**5), TooLarge)
