"""`decide` as a table: what each mode makes of each outcome."""

import itertools
from dataclasses import replace

import pytest

from pytest_tvmir import BuildError, ConversionError, CrashError, NumericsError, SourceError
from pytest_tvmir.core.errors import CheckError
from pytest_tvmir.core.failure import Failure, Reason, Stage
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Right, Wrong
from pytest_tvmir.core.samples import PROBE
from pytest_tvmir.core.targets import LLVM, Target
from pytest_tvmir.report.records import State
from pytest_tvmir.snapshot.decision import (
    AUDIT,
    FIXTURE,
    SWEEP,
    Action,
    Objection,
    Update,
    decide,
    decide_test,
)
from pytest_tvmir.snapshot.format import BugLine, Entry, Stored
from pytest_tvmir.snapshot.known_bugs import KnownBug

CUDA = Target("cuda", "cuda", "cuda")
IR = "ir\n"
UPDATING = replace(FIXTURE, update=Update.ALL)


def failing(kind=NumericsError, reason=None, matched=(), **fields):
    failures = (Failure(kind, Stage.RUN, **{"target": LLVM, **fields}),)
    status = Inconclusive(reason, failures) if reason else Wrong(failures, matched=matched)
    return Outcome(status, IR)


RIGHT = Outcome(Right(matched=(LLVM,)), IR)
OUTCOMES = {
    "right": RIGHT,
    "wrong": failing(),
    "crash": failing(CrashError),
    "unsupported": failing(ConversionError, missing_ops=("lgamma",)),
    "wrong on a second target": failing(matched=(LLVM,), target=CUDA),
    "wrong for a probe": failing(sample=PROBE),
    "drift": failing(reason=Reason.DRIFT),
    "ties": failing(SourceError, Reason.TIES),
    "no reference": failing(SourceError, Reason.NO_REFERENCE),
    "random": failing(SourceError, Reason.RANDOM),
    "NaN in the inputs": failing(reason=Reason.NONFINITE_INPUTS),
    "weak": Outcome(Inconclusive(Reason.WEAK, matched=(LLVM,)), IR),
    "no device": Outcome(Inconclusive(Reason.NO_DEVICE, not_run={"cuda": "built"}), IR),
    "one device of two": Outcome(Right(matched=(LLVM,), not_run={"cuda": "built"}), IR),
    "unchanged": Outcome(Inconclusive(Reason.UNCHANGED), IR),
    "unverified": Outcome(Inconclusive(Reason.UNVERIFIED), IR, unverified="slow"),
    "unavailable": Outcome(Inconclusive(Reason.UNAVAILABLE)),
}
STORED = {
    "none": Stored(),
    "the same": Stored(Entry(IR)),
    "another": Stored(Entry("old\n")),
    "unusable": Stored(problem="has merge conflict markers"),
}


@pytest.mark.parametrize(
    ("outcome", "fixture", "first_sweep", "sweep_after_right", "audit"),
    [
        ("right", "passed", "passed", "passed", "passed"),
        ("wrong", "failed", "known bug", "failed", "failed"),
        ("crash", "failed", "known bug", "failed", "failed"),
        ("unsupported", "failed", "unverified", "failed", "failed"),
        ("wrong on a second target", "failed", "failed", "failed", "failed"),
        ("wrong for a probe", "failed", "failed", "failed", "failed"),
        ("drift", "failed", "not judged", "failed", "not judged"),
        ("ties", "failed", "not judged", "failed", "not judged"),
        ("no reference", "failed", "not judged", "failed", "not judged"),
        ("random", "failed", "not judged", "failed", "not judged"),
        ("NaN in the inputs", "failed", "known bug", "failed", "not judged"),
        ("weak", "passed", "passed", "passed", "not judged"),
        ("no device", "no device", "no device", "no device", "not judged"),
        ("unavailable", "skipped", "not judged", "failed", "not judged"),
        ("one device of two", "no device", "no device", "no device", "no device"),
        ("unchanged", "unchanged", "unchanged", "unchanged", "unchanged"),
    ],
)
def test_each_mode(outcome, fixture, first_sweep, sweep_after_right, audit):
    modes = [("the same", FIXTURE), ("none", SWEEP), ("the same", SWEEP), ("none", AUDIT)]
    states = [decide(OUTCOMES[outcome], STORED[s], (), policy).state.value for s, policy in modes]
    assert states == [fixture, first_sweep, sweep_after_right, audit]


@pytest.mark.parametrize(
    ("outcome", "stored", "update", "objection", "writes"),
    [
        ("right", "none", Update.NONE, Objection.SNAPSHOT_DIFFERS, False),
        ("right", "none", Update.NEW, None, True),
        ("right", "another", Update.NONE, Objection.SNAPSHOT_DIFFERS, False),
        ("right", "another", Update.NEW, Objection.SNAPSHOT_DIFFERS, False),
        ("right", "another", Update.ALL, None, True),
        ("right", "the same", Update.ALL, None, False),
        ("right", "unusable", Update.ALL, Objection.UNUSABLE_SNAPSHOT, False),
        ("wrong", "none", Update.ALL, Objection.WRONG, False),
        ("wrong", "unusable", Update.ALL, Objection.WRONG, False),
        ("no device", "another", Update.NONE, Objection.SNAPSHOT_DIFFERS, False),
        ("no device", "another", Update.ALL, None, False),
        ("one device of two", "another", Update.ALL, None, True),
        ("unverified", "the same", Update.NONE, Objection.SNAPSHOT_DIFFERS, False),
        ("unverified", "the same", Update.ALL, None, True),
    ],
)
def test_what_is_written(outcome, stored, update, objection, writes):
    verdict = decide(OUTCOMES[outcome], STORED[stored], (), replace(FIXTURE, update=update))
    assert (verdict.objection, verdict.writes) == (objection, writes)


@pytest.mark.parametrize(
    ("outcome", "bug", "state", "has_header"),
    [
        ("wrong", KnownBug("a"), "known bug", True),
        ("wrong", KnownBug("a", (BuildError,)), "failed", False),
        ("wrong", KnownBug("a", target="cuda"), "failed", False),
        ("wrong on a second target", KnownBug("a", target="cuda"), "known bug", True),
        ("wrong for a probe", KnownBug("a"), "failed", False),
        ("no reference", KnownBug("a", (CheckError,)), "failed", False),
        ("right", KnownBug("a"), "passed", False),
        ("right", KnownBug("a", target="cuda"), "passed", True),
    ],
)
def test_known_bugs(outcome, bug, state, has_header):
    verdict = decide(OUTCOMES[outcome], Stored(), [bug], UPDATING)
    assert (verdict.state.value, bool(verdict.entry.bugs)) == (state, has_header)


@pytest.mark.parametrize(
    ("outcomes", "bug", "requires_device", "action", "objection"),
    [
        ([], None, False, Action.PASS, None),
        (["right", "weak"], None, True, Action.PASS, None),
        (["right", "wrong"], None, False, Action.FAIL, Objection.WRONG),
        (["right", "no device"], None, False, Action.SKIP, None),
        (["right", "no device"], None, True, Action.FAIL, Objection.DEVICE_REQUIRED),
        (["right", "wrong"], KnownBug("a"), False, Action.XFAIL, None),
        (["no device", "wrong"], KnownBug("a"), False, Action.XFAIL, None),
        (["no device", "wrong"], KnownBug("a"), True, Action.FAIL, Objection.DEVICE_REQUIRED),
        (["right"], KnownBug("a"), False, Action.FAIL, Objection.BUG_IS_GONE),
        (["no device"], KnownBug("a"), False, Action.SKIP, None),
        (["right"], KnownBug("a", target="cuda"), False, Action.PASS, None),
    ],
)
def test_how_a_test_ends(outcomes, bug, requires_device, action, objection):
    bugs = [bug] if bug else []
    verdicts = [decide(OUTCOMES[name], Stored(), bugs, UPDATING) for name in outcomes]
    ending = decide_test(verdicts, bugs, requires_device)
    assert (ending.action, ending.objection) == (action, objection)


def test_what_is_written_without_a_header_has_matched():
    bugs = [[], [KnownBug("a")], [KnownBug("a", (CrashError,), "cuda")]]
    for outcome, stored, known in itertools.product(OUTCOMES.values(), STORED.values(), bugs):
        verdict = decide(outcome, stored, known, UPDATING)
        if verdict.writes and verdict.entry.is_right:
            assert not outcome.status.failures
            assert outcome.status.matched or outcome.status.reason is Reason.UNCHANGED


def test_in_a_sweep_a_crash_and_a_wrong_value_stand_for_each_other():
    wrong = decide(OUTCOMES["wrong"], Stored(), (), SWEEP).entry
    assert decide(OUTCOMES["crash"], Stored(wrong), (), SWEEP).entry == wrong
    assert decide(failing(BuildError), Stored(wrong), (), SWEEP).entry != wrong
    other_ir = Stored(replace(wrong, ir="old\n"))
    assert decide(OUTCOMES["crash"], other_ir, (), SWEEP).entry.bugs != wrong.bugs


def test_another_releases_snapshot_says_nothing_of_what_this_one_got_right():
    stored = Stored(Entry(IR), is_for_another_release=True)
    assert decide(OUTCOMES["wrong"], stored, (), SWEEP).state is State.KNOWN_BUG


@pytest.mark.parametrize(
    ("kinds", "state"), [((NumericsError, CrashError), "known bug"), ((CrashError,), "failed")]
)
def test_a_known_bug_may_crash_on_one_machine_and_be_wrong_on_another(kinds, state):
    stored = Stored(Entry(IR, (BugLine("a", "NumericsError in the values of output 0"),)))
    verdict = decide(OUTCOMES["crash"], stored, [KnownBug("a", kinds)], UPDATING)
    assert (verdict.state.value, verdict.writes) == (state, False)


@pytest.mark.parametrize(
    ("old", "new", "agrees"),
    [
        ('weight("a" | "b", f32[2])', 'weight("b", f32[2])', True),
        ('weight("a" | "b", f32[2])', 'weight("c", f32[2])', False),
        ('weight("a" | "b", f32[2])', 'weight("a", f32[3])', False),
        ('weight("a", f32[2])', 'weight("b", f32[2])', False),
    ],
)
def test_format_1_listed_the_twins_of_an_unaligned_weight(old, new, agrees):
    outcome, stored = replace(RIGHT, ir=new), Stored(Entry(old), format=1)
    assert (decide(outcome, stored, (), FIXTURE).objection is None) == agrees
    assert decide(outcome, replace(stored, format=3), (), FIXTURE).objection
