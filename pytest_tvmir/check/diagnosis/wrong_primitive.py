"""Find the first wrong primitive of a schedule that has been blamed, by bisecting its trace."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.harness import Harness
from pytest_tvmir.check.subjects.steps import Applied
from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.core.failure import Blame, Failed, Failure, Stage
from pytest_tvmir.core.foreign_errors import Raised
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.ir.passes import UNNAMED_STEPS
from pytest_tvmir.ir.programs.base import Program

_CAVEAT = "The schedule itself may be at fault: TVM does not refuse every unsound one."
_UNTRACED = "The schedule's trace does not give its result on this module. Was it made of another?"


def with_wrong_primitive(harness: Harness, failure: Failure) -> Failure:
    subject, name = harness.subject, failure.culprit_name(Blame.PASS)
    changes = subject.history.changes if subject.history else ()
    applied = next((each for each in changes if f" in {name}".endswith(f" in {each.label}")), None)
    if applied is None or failure.culprit is None or not applied.recorder.schedules:
        return failure
    if applied.is_the_tests_own:
        failure = replace(failure, caveat=failure.caveat or _CAVEAT)
    if failure.target is None or subject.case.is_expected(failure):
        return failure
    with suppress(Failed, SourceError):
        return harness.supervisor.run_search(lambda: _search(harness, applied, failure))
    return failure


def _search(harness: Harness, applied: Applied, failure: Failure) -> Failure:
    assert failure.culprit is not None
    for scheduling in applied.recorder.schedules:
        primitives = scheduling.primitives()
        if not primitives and applied.result is scheduling:
            return replace(failure, caveat=_UNTRACED)
        states = [scheduling.start, *(primitive.after for primitive in primitives)]
        inputs = [applied.before, *(each.before for each in applied.recorder.applications)]
        whole = next(filter(scheduling.is_of_a_function_in, inputs), applied.before)
        modules = [scheduling.put_into(whole, state) for state in states]
        suspects = _bisect(modules, lambda module: _is_sound(harness, module, failure))
        suspects = suspects or _bisect(modules, lambda module: _is_right(harness, module, failure))
        if suspects and not harness.supervisor.is_overdue:
            place, name = applied.step.place, primitives[suspects[-1] - 1].text
            if len(suspects) > 1:
                name += f" or one of the {len(suspects) - 1} before it, whose results cannot run"
            if (title := str(failure.culprit.name).removesuffix(place)) not in UNNAMED_STEPS:
                name = f"{title}, at {name}"
            return replace(failure, culprit=replace(failure.culprit, name=name + place))
    return failure


def _bisect(modules: list[Any], is_right: Callable[[Any], bool | None]) -> range:
    """Give the places after a right module, up to the next wrong one. Those between cannot tell."""
    right, wrong = 0, len(modules) - 1
    if not wrong or is_right(modules[wrong]) is not False or not is_right(modules[right]):
        return range(0)
    untried = set(range(1, wrong))
    while between := sorted(place for place in untried if right < place < wrong):
        untried.remove(middle := between[len(between) // 2])
        if (verdict := is_right(modules[middle])) is not None:
            right, wrong = (middle, wrong) if verdict else (right, middle)
    return range(right + 1, wrong + 1)


def _is_sound(harness: Harness, module: Any, failure: Failure) -> bool | None:
    """Look for a race or an overrun, which a run shows only by chance."""
    program, given = _program(harness, module), harness.inputs.arguments()
    if not program.has_entry() or failure.stage is Stage.BUILD:
        return None
    arguments = given.get(failure.sample, given[FIRST])
    return not (program.race(arguments) or program.overrun_buffer(arguments))


def _is_right(harness: Harness, module: Any, failure: Failure) -> bool | None:
    """A fault may show in another way before the threads are bound, so any fault of a run counts.

    A schedule that is half done need not build.
    """
    program = _program(harness, module)
    if not program.has_entry():
        return None
    if _is_sound(harness, module, failure) is False:
        return False
    execution = harness.execute(program, harness.target_like(failure, program))
    if execution.not_run:
        return None
    if (error := execution.failure) is None:
        return failure.stage is Stage.BUILD or not any(harness.counterexamples(execution))
    if Stage.BUILD in (error.stage, failure.stage):
        return False if _site(error) == _site(failure) else None
    return False


def _program(harness: Harness, module: Any) -> Program:
    called = harness.subject.frontend.program
    assert called is not None
    return called.transformed(module)


def _site(failure: Failure) -> tuple[Stage, Any]:
    return failure.stage, failure.cause.site if isinstance(failure.cause, Raised) else None
