"""What one TVM made of one case, as data that can be cached, and what a change does to that."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_tvmir.core.outcome import LoweredBy, Outcome
from pytest_tvmir.report.records import Effect, State, gravest
from pytest_tvmir.snapshot.decision import SWEEP, Objection, Verdict, decide
from pytest_tvmir.snapshot.format import Entry, Stored

WRONG_AT_RUN_TIME = "wrong at run time"


@dataclass(frozen=True)
class Observation:
    """What one side made of one case."""

    text: str | None = None
    """The IR that the importer or the test's passes made, or None if they failed."""
    matched: Sequence[str] = ()
    """The names of the targets on which it was right."""
    right_on_own_inputs: Sequence[str] = ()
    """Those targets, and the ones on which only a further input was wrong."""
    symptoms: Sequence[str] = ()
    """How each failure showed, with no value, path or message in it."""
    is_wrong: bool = False
    """Whether those failures are TVM's fault."""
    wrong_outputs: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The outputs that differ, by the target and the inputs of each failure."""
    lowered: Mapping[str, str] = field(default_factory=dict)
    """A digest of the lowered IR, by target."""
    passes: Mapping[str, Sequence[LoweredBy]] = field(default_factory=dict)
    """The IR after each pass of the build, by target, if that was asked for."""
    is_lowered: bool = False
    """Whether the build got to its end for at least one target."""
    lines: Sequence[tuple[str, int]] = ()
    """The lines of the edited functions that a screened variant ran."""
    verdict: str = "not run"
    """For reports: right, unsupported, an error's class, not judged or not run."""
    detail: str = ""
    """For reports: what was expected and what TVM gave, in one line."""

    @property
    def is_refused(self) -> bool:
        """Say whether TVM gave an error in place of code to run."""
        if self.text is None:
            return True
        has_run = self.right_on_own_inputs or WRONG_AT_RUN_TIME in self.symptoms
        return self.is_wrong and not has_run

    def lowered_as(self, other: Observation) -> Observation:
        """Return a copy that has the lowered IR of `other`."""
        return replace(
            self, lowered=other.lowered, passes=other.passes, is_lowered=other.is_lowered
        )


def digest(texts: Sequence[LoweredBy]) -> str:
    return hashlib.sha256("\n".join(each.text for each in texts).encode()).hexdigest()


class ChangedPass(NamedTuple):
    name: str
    target: str
    old_text: str
    new_text: str


@dataclass(frozen=True)
class Pair:
    """One case on the base and on the change."""

    label: str
    base: Observation | None
    change: Observation
    outcome: Outcome | None = None
    """The change's. It is None if the case did not run there."""
    call: str | None = None
    changed_pass: ChangedPass | None = None
    on_a_gpu: bool = False
    """Whether it also ran on a GPU or the emulator."""
    is_affected: bool = True
    """It is False if the case reaches no changed code, so that the change did not import it."""
    runs_an_edit: bool = True
    """It is False if the case ran no changed code but what most cases run."""

    @property
    def effect(self) -> Effect:
        return effect_of(self.base, self.change)

    @property
    def is_newly_wrong(self) -> bool:
        return self.base is not None and _is_newly_wrong(self.base, self.change)

    @property
    def is_still_wrong(self) -> bool:
        """Say whether a bug remains, even after a partial fix. A missing converter is no bug."""
        if self.base is None or self.effect is Effect.BROKEN:
            return False
        is_relevant = self.runs_an_edit or self.effect is not Effect.NONE
        return is_relevant and self.change.is_wrong and self.change.verdict != "unsupported"

    @property
    def is_lowered_alike(self) -> bool:
        if self.base is None or not self.change.is_lowered:
            return False
        return self.base.lowered == self.change.lowered


def effect_of(base: Observation | None, change: Observation) -> Effect:
    """Say what the change does to one case.

    Each target counts by itself, since one of them may have been wrong all along. `base` is None
    for a check that the base did not get to, as when it uses a new API.
    """
    if base is None:
        return Effect.BROKEN if change.is_wrong else Effect.CHANGED
    if _is_newly_wrong(base, change):
        return Effect.BROKEN
    was_right, is_right = set(base.matched), set(change.matched)
    # A case that has always been wrong on some further input can still break on its own.
    was_partly, is_partly = set(base.right_on_own_inputs), set(change.right_on_own_inputs)
    if (was_right - is_right or was_partly - is_partly) and change.symptoms:
        return Effect.BROKEN
    if base.text is not None and change.text is None and change.is_wrong and not base.symptoms:
        return Effect.BROKEN  # An unverified check has no run to go by, but it imported.
    if base.is_wrong and (is_right - was_right or is_partly - was_partly):
        return Effect.FIXED
    is_same_program = base.text == change.text and base.lowered == change.lowered
    if not is_same_program and _has_more_wrong_outputs(base, change):
        return Effect.BROKEN
    is_same_result = was_right == is_right and list(base.symptoms) == list(change.symptoms)
    return Effect.NONE if is_same_program and is_same_result else Effect.CHANGED


def _has_more_wrong_outputs(base: Observation, change: Observation) -> bool:
    """Look for a new bug in one output, which an old bug in another must not hide."""
    for key, outputs in base.wrong_outputs.items():
        if outputs and set(outputs) < set(change.wrong_outputs.get(key, ())):
            return True
    return False


def _is_newly_wrong(base: Observation, change: Observation) -> bool:
    """Say whether a refusal has turned into a wrong result, which is worse."""
    runs_wrongly = change.is_wrong and WRONG_AT_RUN_TIME in change.symptoms
    return base.is_refused and change.text is not None and runs_wrongly


def targets_lowered_otherwise(base: Observation | None, change: Observation) -> list[str]:
    """Name the targets for which the same IR is lowered to another."""
    if base is None or base.text != change.text:
        return []
    return [name for name, new in change.lowered.items() if base.lowered.get(name, new) != new]


def first_changed_pass(base: Observation, change: Observation, target: str) -> ChangedPass | None:
    """Find the pass after which the two sides part. Each has only the passes that did something."""
    old = list(base.passes.get(target, ()))
    new = list(change.passes.get(target, ()))
    previous = base.text or ""
    while old and new and old[0].text == new[0].text:
        previous = old.pop(0).text
        new.pop(0)
    if old and new and old[0].name == new[0].name:
        return ChangedPass(new[0].name, target, old[0].text, new[0].text)
    if old and all(each.name != old[0].name for each in new):
        # That pass is gone, or does nothing now.
        return ChangedPass(old[0].name, target, old[0].text, previous)
    return ChangedPass(new[0].name, target, previous, new[0].text) if new else None


def decide_change(pairs: Sequence[Pair]) -> Verdict:
    """Fail only what the change has broken. What it left as it was counts as unchanged."""
    effect = gravest(pair.effect for pair in pairs)
    outcome = next((pair.outcome for pair in pairs if pair.effect is effect), None)
    if outcome is None or effect is Effect.NONE:
        return Verdict(State.UNCHANGED, Entry())
    if effect is Effect.BROKEN:
        return Verdict(State.FAILED, Entry(), Objection.BROKEN_BY_THE_CHANGE)
    if outcome.unverified:
        return Verdict(State.UNVERIFIED, Entry())
    state = decide(outcome, Stored(), (), SWEEP).state
    return Verdict(State.KNOWN_BUG if state is State.FAILED else state, Entry())
