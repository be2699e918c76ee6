"""The effect of a patch as a table. No TVM is needed."""

from dataclasses import replace

import pytest

from pytest_tvmir.core.outcome import LoweredBy, Outcome, Right
from pytest_tvmir.extras.against.effects import (
    Observation,
    Pair,
    decide_change,
    effect_of,
    first_changed_pass,
)

RIGHT = Observation("ir", ["llvm"], lowered={"llvm": "a"})
WRONG = Observation("ir", symptoms=["wrong at run time"], is_wrong=True, lowered={"llvm": "a"})
SIDES = {
    "absent": None,
    "right": RIGHT,
    "right, other IR": replace(RIGHT, text="other"),
    "right, lowered otherwise": replace(RIGHT, lowered={"llvm": "b"}),
    "right on both": replace(RIGHT, matched=["llvm", "cuda"]),
    "wrong": WRONG,
    "wrong, other IR": replace(WRONG, text="other"),
    "wrong on cuda": replace(WRONG, matched=["llvm"]),
    "wrong on llvm": replace(WRONG, matched=["cuda"]),
    "one output wrong": replace(WRONG, wrong_outputs={"llvm": [1]}),
    "two outputs wrong": replace(WRONG, text="other", wrong_outputs={"llvm": [0, 1]}),
    "no import": Observation(symptoms=["ConversionError from KeyError"], is_wrong=True),
    "no import, other error": Observation(
        symptoms=["ConversionError from TypeError"], is_wrong=True
    ),
    "not judged": replace(WRONG, is_wrong=False),
    "not run": replace(RIGHT, matched=[]),
}


@pytest.mark.parametrize(
    ("base", "change", "effect"),
    [
        ("right", "right", "none"),
        ("wrong", "wrong", "none"),
        ("no import", "no import", "none"),
        ("right", "right, other IR", "changed"),
        ("right", "right, lowered otherwise", "changed"),
        ("wrong", "wrong, other IR", "changed"),
        ("no import", "no import, other error", "changed"),
        ("no import", "wrong", "broken"),
        ("not judged", "right", "changed"),
        ("absent", "right", "changed"),
        ("wrong", "right", "fixed"),
        ("no import", "right", "fixed"),
        ("wrong", "wrong on cuda", "fixed"),
        ("right", "wrong", "broken"),
        ("one output wrong", "two outputs wrong", "broken"),
        ("two outputs wrong", "one output wrong", "changed"),
        ("right", "no import", "broken"),
        ("right", "not judged", "broken"),
        ("right on both", "wrong on cuda", "broken"),
        ("wrong on cuda", "wrong on llvm", "broken"),
        ("not run", "no import", "broken"),
        ("absent", "wrong", "broken"),
    ],
)
def test_each_effect_and_that_only_broken_fails(base, change, effect):
    assert effect_of(SIDES[base], SIDES[change]).value == effect
    verdict = decide_change([Pair("", SIDES[base], SIDES[change], Outcome(Right()))])
    assert bool(verdict.objection) == (effect == "broken")


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("A1 B2 C3", "A1 B4 C5", ("B", "2", "4")),
        ("A1 C3", "A1 B2 C4", ("B", "1", "2")),
        ("A1 B2 C3", "A1 C4", ("B", "2", "1")),
        ("A1 B2", "Z1 B3", ("B", "2", "3")),
        ("A1", "A1", None),
    ],
)
def test_the_first_changed_pass(old, new, found):
    base, change = (
        replace(RIGHT, passes={"llvm": [LoweredBy(*word) for word in side.split()]})
        for side in (old, new)
    )
    changed = first_changed_pass(base, change, "llvm")
    assert (changed and (changed.name, changed.old_text, changed.new_text)) == found
