"""The words for a Failure, and the pieces of wording that all reports share."""

from __future__ import annotations

import itertools
import re
import signal
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from pytest_tvmir.core.failure import (
    Attachment,
    BadKernel,
    Blame,
    Culprit,
    Death,
    Failure,
    Reason,
    Stage,
)
from pytest_tvmir.core.samples import Origin, SampleId
from pytest_tvmir.core.targets import COMPILED
from pytest_tvmir.core.tracebacks import Raised, is_of_interest

EFFECTS = ("broken", "fixed", "changed")
T = TypeVar("T")
_LISTED = 20  # Without -v, a summary gives this many of a list.
# A message should fit a screen, so longer lists than these are cut.
_STDERR_LINES = 20
_EDITS = 8
_PYTHON_FRAME = re.compile(r'\s*File "(.*)", line')
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}
_LIKELY_CAUSES = {
    "SIGFPE": "an integer division by zero",
    "SIGSEGV": "an access outside a buffer",
    "SIGILL": "an instruction that this CPU lacks",
    "SIGKILL": "running out of memory",
}
_PRECONDITION = (
    "If the model is not meant for such inputs, pass further_inputs= a function that says which "
    "are valid, or False for none"
)
_DOING = {
    Stage.SOURCE: "starting",
    Stage.IMPORT: "importing through the {name} frontend",
    Stage.PASS: "applying {name}",
    Stage.WELL_FORMED: "checking that the IR is well formed",
    Stage.BUILD: "building for {target}",
    Stage.LOAD: "loading the module on {target}",
    Stage.RUN: "running on {target}{sample}",
    Stage.COMPARE: "on {target}{sample}",
}
_BLAME = {
    Blame.OP: "first wrong op: {name}",
    Blame.PASS: "first wrong pass: {name}",
    Blame.SUBMODULE: "first wrong submodule: {name}",
    Blame.DRIFT: "Every op is right alone, so this is drift: rounding that adds up. {advice}",
    Blame.CAPTURE: "Every op agrees with the captured graph, and that differs from the reference: "
    "look at reference=, or at side effects that tracing lost.",
    Blame.BUILD: "first wrong pass: {name}, in the build. The module is right before it",
    Blame.FALSE_HINT: "The build trusts a block's T.reads and T.writes, which are false.",
    Blame.LOWERING: "first wrong pass: {name}, in the build. It fails on a well-formed module",
    Blame.NO_STEP: "No single op is at fault.",
}


def listed(label: str, items: Sequence[str], verbose: bool) -> Iterator[str]:
    """Give a line for each item, or for the first few."""
    shown = items if verbose else items[:_LISTED]
    yield from (f"{label} {item}" for item in shown)
    if len(shown) < len(items):
        yield f"... and {len(items) - len(shown)} more; -v lists them all"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def message(failures: Sequence[Failure], closing: Sequence[str] = ()) -> str:
    """Describe all failures. The first leads, and pytest puts its class before it."""
    first, *others = failures
    lines = lines_of(first)
    for failure in others:
        head, *details = lines_of(failure)
        lines += [f"Also {failure.kind.__name__}: {head}", *(f"  {line}" for line in details)]
    return "\n  ".join([*lines, *closing])


def headline(failure: Failure) -> str:
    return _symptom(failure)[0]


def lines_of(failure: Failure) -> list[str]:
    """Describe one failure: what showed, what explains it, who is at fault, and its files."""
    head, *lines = _symptom(failure)
    if failure.sweep_sample is not None:
        head = f"sample {failure.sweep_sample}: {head}"
    lines += _explanation_lines(failure)
    if failure.culprit:
        lines += _culprit_lines(failure.culprit)
    lines += _hint_lines(failure)
    if isinstance(failure.cause, BadKernel):
        lines += _attachment_lines("CUDA source", failure.cause.source)
    if failure.repro:
        lines += _attachment_lines("repro", failure.repro)
    lines += _other_op_lines(failure.other_ops)
    if failure.audited_call is not None:
        lines.append(f"in {failure.audited_call} of the test")
    return [head, *lines]


def _explanation_lines(failure: Failure) -> list[str]:
    lines = []
    if because := failure.because:
        first, *rest = lines_of(because)
        lines += [first if because.reason else f"{because.kind.__name__}: {first}", *rest]
    if failure.finding and (failure.mismatch or failure.cause):
        lines.append(f"Whatever the run shows, the module {failure.finding.text}.")
    if failure.advice:
        lines += failure.advice.splitlines()
    if failure.caveat:
        lines.append(failure.caveat)
    if failure.inputs:
        lines += ["To keep this input in the test:", *(f"  {line}" for line in failure.inputs)]
        if failure.sweep_sample is None and failure.audited_call is None:
            lines.append(_PRECONDITION)
    return lines


def _hint_lines(failure: Failure) -> list[str]:
    """Say where to look, beyond the culprit."""
    lines = [f"changed code that it ran: {label}" for label in failure.changed_code[:_EDITS]]
    if len(failure.changed_code) > _EDITS:
        lines.append(f"and {len(failure.changed_code) - _EDITS} more edits")
    if failure.right_on:
        right = ", ".join(target.name for target in failure.right_on)
        lines.append(f"{right} is right, so the IR is: look at this target's schedule and code")
    ran_on_cuda = failure.target and failure.target.kind == "cuda" and not failure.is_interpreted
    if failure.is_in_values and ran_on_cuda:
        lines.append("TVM compiles CUDA with fast math, which changes some results, such as powf's")
    return lines


def _other_op_lines(failures: Sequence[Failure]) -> list[str]:
    lines = []
    for failure in failures:
        assert failure.culprit is not None
        label = "unsupported op" if failure.missing_ops else "wrong op"
        lines.append(f"also {label}: {failure.culprit.full_name}")
        if not failure.missing_ops:
            lines.append(f"  by itself: {_by_itself(failure)}")
        if failure.culprit.legalizer:
            lines.append(f"  The importer's IR is right, and {failure.culprit.legalizer} is not")
        if failure.repro:
            lines += (f"  {line}" for line in _attachment_lines("repro", failure.repro))
    return lines


def _by_itself(failure: Failure) -> str:
    """Say in one line what is wrong with a model of one op."""
    if failure.mismatch:
        return failure.mismatch.details[0]
    return f"{failure.kind.__name__}: {headline(failure)}"


def _attachment_lines(label: str, attachment: Attachment) -> list[str]:
    if attachment.why_unsaved:
        return [f"The {label} could not be saved: {attachment.why_unsaved}"]
    return [f"{label}: {attachment.path}"] if attachment.path else []


def _symptom(failure: Failure) -> list[str]:
    doing = _DOING[failure.stage].format(
        name=failure.step_name,
        target=_where(failure),
        sample=_for_sample(failure.sample),
    )
    cause, mismatch = failure.cause, failure.mismatch
    if failure.function:
        doing += f", in the function {failure.function}"
        if failure.stage is Stage.COMPARE:
            doing += ","
    if isinstance(cause, Death):
        return _death_lines(cause, doing)
    if isinstance(cause, BadKernel):
        return f"{doing} failed: {cause.report}".splitlines()
    if failure.finding and not (mismatch or cause):
        where = f", in the function {failure.function}" if failure.function else ""
        return [f"the module {failure.finding.text}{where}{_for_sample(failure.sample)}"]
    if mismatch is None:
        if failure.stage is Stage.COMPARE and failure.sample.is_further:
            cause = f"{doing}, {cause}"
        text = f"{doing} failed: {cause}" if isinstance(cause, Raised) else str(cause)
        return text.splitlines() or [""]
    what = f"output {mismatch.wrong[0][0]}" if mismatch.wrong else "the number of outputs"
    if failure.output_name:
        what += f" ({failure.output_name})"
    if failure.reason is Reason.TIES:
        return [
            f"{what} {doing} differs from {failure.step_name}, perhaps only in the order of ties",
            mismatch.details[0],
            "The model sorts or selects equal elements, which may come in any order. Whether TVM's "
            "is a valid one cannot be decided here: choose inputs that have no ties.",
        ]
    if failure.stage is Stage.COMPARE:
        return [f"{what} {doing} differs from {failure.step_name}", *mismatch.details]
    return [
        f"the reference differs from itself: {what} changes between runs",
        mismatch.details[0],
        "Call .eval() on a model with dropout, pass random values in as inputs, "
        "or snapshot without running through unverified=.",
    ]


def _where(failure: Failure) -> str:
    target = failure.target
    if failure.is_interpreted:
        return "the interpreter"
    if target is None:
        return ""
    where = target.name
    if target.server and failure.stage is not Stage.BUILD:
        where += f" at {target.server}"
    if target.exec_mode == COMPILED:
        where += " in the VM's compiled mode"
    return where


def _for_sample(sample: SampleId) -> str:
    if sample.origin is Origin.PROBE:
        return " for a probe"
    if sample.origin is Origin.AGAIN:
        return " in a second call"
    if sample.origin is Origin.GENERATED:
        return " for a generated input"
    return f" for more_inputs[{sample.number - 1}]" if sample.number else ""


def _culprit_lines(culprit: Culprit) -> list[str]:
    if culprit.passing_atol is None:
        advice = "No tolerance covers it; change the inputs."
    else:
        advice = f"It passes with atol={culprit.passing_atol:g}."
    line = culprit.remark or _BLAME[culprit.blame].format(name=culprit.full_name, advice=advice)
    if culprit.stopped_by:
        line = f"The search for the wrong op stopped: {headline(culprit.stopped_by)}"
    if culprit.blame is Blame.DRIFT and culprit.name:
        line = f"The error is small enough to be rounding in {culprit.name} that adds up. {advice}"
    lines = [line]
    if culprit.drops_a_write:
        lines.append("  It writes in place, and TVM's importer gives later ops the old value")
    elif culprit.alone:
        lines.append(f"  by itself: {culprit.alone.details[0]}")
    if culprit.detail:
        lines.append(f"  The module {culprit.detail}")
    if culprit.or_one_of:
        lines.append(f"  or one whose result cannot be judged: {', '.join(culprit.or_one_of)}")
    if culprit.is_without_the_passes:
        lines.append("  The build is wrong with or without the passes under test")
    if culprit.legalizer:
        lines.append(
            f"first wrong pass: {culprit.legalizer}, in the build. The importer's IR is right"
        )
    return lines


def _death_lines(death: Death, doing: str) -> list[str]:
    if death.exit_code is None:
        limit = f"the time limit of {death.time_limit:g} s (--tvm-timeout)"
        lines = [f"TVM timed out while {doing}: it ran past {limit}"]
    elif death.exit_code == 0:  # It may also be unknown.
        lines = [f"TVM's process ended while {doing}"]
    elif death.exit_code > 0:
        lines = [f"TVM exited with status {death.exit_code} while {doing}"]
    else:
        name = _SIGNAL_NAMES.get(-death.exit_code, f"signal {-death.exit_code}")
        lines = [f"TVM died of {name} while {doing}"]
        if name in _LIKELY_CAUSES:
            lines.append(f"{name} often means {_LIKELY_CAUSES[name]}")
    return [*lines, *map(str, death.frames), *_stderr_lines(death.stderr)]


def _stderr_lines(stderr: str) -> list[str]:
    """Keep what TVM has printed, and those of faulthandler's frames that are of interest."""
    lines = []
    for line in stderr.splitlines():
        frame = _PYTHON_FRAME.match(line)
        if frame and not is_of_interest(frame[1]):
            continue
        if line.strip() and not line.startswith(("Extension modules:", "Stack (most recent")):
            lines.append(line)
    if len(lines) > _STDERR_LINES:
        lines[_STDERR_LINES // 2 : -_STDERR_LINES // 2] = ["..."]
    return ["stderr:", *(f"  {line}" for line in lines)] if lines else []


def one_line(text: str) -> str:
    """Put any text into a form that a header line can hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def in_turns(sources: Iterable[Iterable[T]]) -> Iterator[T]:
    """Take one item from each source in turn, until all are used up."""
    queue = deque(map(iter, sources))
    while queue:
        for item in itertools.islice(source := queue.popleft(), 1):
            queue.append(source)
            yield item
