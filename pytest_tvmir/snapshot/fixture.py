"""The object that the `tvmir` fixture gives to a test, and how it acts on each verdict."""

from __future__ import annotations

import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import CheckError, SnapshotError, UsageError, WeakCheckWarning
from pytest_tvmir.core.failure import Reason
from pytest_tvmir.core.outcome import Inconclusive, Outcome, Result
from pytest_tvmir.core.targets import BYTECODE, COMPILED
from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.report.diffs import diff_lines
from pytest_tvmir.report.records import CheckRecord, Effect, State, gravest
from pytest_tvmir.snapshot.decision import (
    FIXTURE,
    SNAPSHOT_OBJECTIONS,
    Objection,
    Update,
    Verdict,
    decide,
    effect_on_a_snapshot,
    is_expected,
)
from pytest_tvmir.snapshot.files import open_slot, writes_variant
from pytest_tvmir.snapshot.format import Stored, text_of
from pytest_tvmir.snapshot.identity import GeneratedItem
from pytest_tvmir.snapshot.messages import (
    MessageContext,
    error_of,
    numeric_verdict,
    other_framework,
    snapshot_headline,
    stored_verdict,
    why_not_judged,
    with_failures,
    with_findings,
)
from pytest_tvmir.snapshot.pending import (
    PendingCheck,
    PendingTest,
    terminal_style,
    with_saved_files,
)
from pytest_tvmir.tensors.portable import Portable

__tracebackhide__ = True


class Checker:
    """The type of the `tvmir` fixture."""

    def __init__(self, test: PendingTest) -> None:
        self._test = test
        self._names: set[str | None] = set()
        self._portable = Portable()

    def __repr__(self) -> str:
        return "<the tvmir fixture>"

    def check(
        self,
        model: Any,
        *inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        frontend: str | None = None,
        options: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        more_inputs: Iterable[Any] = (),
        further_inputs: bool | Callable[..., Any] = True,
        reference: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        unverified: str | None = None,
        name: str | None = None,
        function: str | None = None,
        kernels: str | None = None,
        calls: Iterable[Any] | None = None,
        exec_mode: str = BYTECODE,
    ) -> Result:
        """Convert a model, run it against its reference, and compare its IR with the snapshot.

        Args:
            model: A torch model or callable, an exported program, a model file, or TVM IR.
            inputs: Tensors, arrays, scalars, or nests of them.
            kwargs: The model's keyword inputs.
            frontend: The importer to use. By default it follows from the model's type.
            options: Keyword arguments for TVM's importer.
            dynamic_shapes: As for `torch.export.export`.
            more_inputs: More tuples of your own inputs for the same built module.
            further_inputs: A callable that says whether the model is meant for some inputs that
                the plugin has made, or False to run none of those.
            reference: A callable, or the expected outputs, in place of the source framework.
            rtol: Relative tolerance for floating-point outputs. By default it follows the dtype.
            atol: Absolute tolerance, likewise.
            unverified: A reason to snapshot the IR without running it.
            name: Tells this check from the test's others.
            function: The function of the module that the inputs and the reference are for.
            kernels: "cuda" for a second snapshot, of the kernels as that target schedules them.
            calls: For an nn module, tuples of a method's name and its inputs, to be run in turn.
            exec_mode: "compiled" builds the Relax VM's code too, in place of its bytecode.
        """
        case = Case(
            model,
            inputs,
            kwargs=_mapping("kwargs", kwargs),
            frontend=frontend,
            options=_mapping("options", options),
            dynamic_shapes=dynamic_shapes,
            more_inputs=_input_tuples(more_inputs),
            further_inputs=further_inputs,
            reference=reference,
            rtol=rtol,
            atol=atol,
            unverified=unverified,
            function=function,
            kernels=kernels,
            exec_mode=exec_mode,
        )
        return self._run(case if calls is None else _with_calls(case, calls), name)

    def check_pass(
        self,
        module: Any,
        passes: Any,
        *inputs: Any,
        frontend: str | None = None,
        options: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        more_inputs: Iterable[Any] = (),
        further_inputs: bool | Callable[..., Any] = True,
        reference: Any = None,
        rtol: float | None = None,
        atol: float | None = None,
        unverified: str | None = None,
        name: str | None = None,
        function: str | None = None,
        exec_mode: str = BYTECODE,
    ) -> Result:
        """Apply passes, run the result against the module before, and snapshot both.

        Args:
            module: Relax, Relay or TIR: a module, a function or an expression. Or a model, which
                is imported first.
            passes: A pass, a Schedule, a Trace, a dlight rule, a callable from a module to a
                module or a Schedule, or a list of those.
            inputs: By default they are made from the function's signature.

        The other arguments are those of `check`.
        """
        case = Case(
            module,
            inputs,
            passes=() if passes is None else passes,
            frontend=frontend,
            options=_mapping("options", options),
            dynamic_shapes=dynamic_shapes,
            more_inputs=_input_tuples(more_inputs),
            further_inputs=further_inputs,
            reference=reference,
            rtol=rtol,
            atol=atol,
            unverified=unverified,
            function=function,
            exec_mode=exec_mode,
        )
        return self._run(case, name)

    def portable(self, *model_or_sizes: Any, dtype: Any = None) -> Any:
        """Make values that are the same on every machine, and new with each call in a test.

        `portable(2, 3)` makes a tensor. `portable(model)` gives a model such weights, all
        different from one another, and returns it.
        """
        return self._portable(*model_or_sizes, dtype=dtype)

    def _run(self, case: Case, name: str | None) -> Result:
        try:
            return self._check_with_its_kernels(case, name)
        except UsageError as error:
            # The traceback would show only the plugin's own frames.
            raise error.with_traceback(None) from None

    def _check_with_its_kernels(self, case: Case, name: str | None) -> Result:
        _validate(case)
        keys = {self._free_name(name)}
        kernels_name = None
        if case.kernels:
            kernels_name = f"{name}.{case.kernels}-kernels" if name else f"{case.kernels}-kernels"
            keys.add(self._free_name(kernels_name))
        outcome = self._check_against_snapshot(replace(case, kernels=None), name, name)
        if case.kernels:
            self._check_against_snapshot(case, kernels_name, name)
        self._names |= keys
        status = outcome.status
        if isinstance(status, Inconclusive) and status.reason is Reason.WEAK:
            warning = f"this check proves little: {status.detail}"
            warnings.warn(warning, WeakCheckWarning, stacklevel=4)
        return Result(outcome.ir or "", list(outcome.ops), status.outputs)

    def _check_against_snapshot(self, case: Case, name: str | None, seed: str | None) -> Outcome:
        """Raise unless the check passes."""
        test = self._test
        if not case.unverified:
            test.require_targets()
        case = replace(case, frontends=test.frontends, seed=test.seed(f"check {seed}"))
        if comparison := test.comparison:
            return comparison.of_a_check(test, name, case)
        check = SnapshotCheck(test, name)
        stored = check.slot.stored
        may_skip = test.options.runs_changed_only and not (test.bugs or case.unverified)

        from pytest_tvmir.evaluate import evaluate

        case = replace(
            case,
            verified_text=stored.verified_text if may_skip else None,
            is_expected=lambda failure: is_expected(failure, stored, test.bugs),
        )
        outcome = evaluate(case, test.options.settings)
        verdict = decide(outcome, stored, test.bugs, check.policy)
        if verdict.state is State.SKIPPED:
            test.skip_check(why_not_judged(outcome.status))
        check.record = with_findings(check.record, outcome)
        check.note_effect({effect_on_a_snapshot(verdict, stored): [(stored, outcome)]})
        check.act_on(verdict, outcome.framework_version)
        return outcome

    def _free_name(self, name: str | None) -> str | None:
        if name is not None and (not isinstance(name, str) or not name):
            raise UsageError(f"name= takes a string that is not empty, not {name!r}")
        key = name and name.lower()  # On macOS and Windows these would share a file.
        if key not in self._names:
            return key
        if name is None:
            raise UsageError("this test has a check without a name already; pass name= to this one")
        raise UsageError(
            f"this test has a check with the name {name!r} already (case does not count); "
            "each needs its own name="
        )


def _mapping(argument: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise UsageError(f"{argument}= takes a dict, not a {type(value).__name__}")
    return dict(value or {})


def _input_tuples(more_inputs: Any) -> tuple[tuple[Any, ...], ...]:
    if not isinstance(more_inputs, Iterable) or hasattr(more_inputs, "shape"):
        raise UsageError("more_inputs= takes a list of input tuples, such as [(x2,), (x3,)]")
    return tuple(tuple(item) if isinstance(item, tuple | list) else (item,) for item in more_inputs)


def _with_calls(case: Case, calls: Any) -> Case:
    calls = list(calls) if isinstance(calls, Iterable) else []
    if not calls or not all(isinstance(c, tuple | list) and c and type(c[0]) is str for c in calls):
        raise UsageError('calls= takes a list such as [("prefill", prompt), ("decode", token)]')
    if case.inputs or case.kwargs or case.function:
        raise UsageError("calls= has the methods and their inputs, so give no others beside it")
    inputs = tuple(tuple(call[1:]) for call in calls)
    return replace(case, calls=tuple(call[0] for call in calls), inputs=inputs)


def _validate(case: Case) -> None:
    for argument in ("rtol", "atol"):
        value = getattr(case, argument)
        is_a_tolerance = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        if value is not None and not is_a_tolerance:
            raise UsageError(f"{argument}= takes a finite number from 0 up, not {value!r}")
    if not (isinstance(case.further_inputs, bool) or callable(case.further_inputs)):
        raise UsageError(
            "further_inputs= takes False, or a callable that says whether some inputs are valid. "
            "Inputs of your own go in more_inputs="
        )
    if not isinstance(case.function, str | None):
        raise UsageError(f"function= takes a function's name, not {case.function!r}")
    if case.kernels not in (None, "cuda"):
        raise UsageError(f'kernels= takes "cuda", not {case.kernels!r}')
    if case.exec_mode not in (BYTECODE, COMPILED):
        raise UsageError(f'exec_mode= takes "bytecode" or "compiled", not {case.exec_mode!r}')
    reason = case.unverified
    if reason is not None and (not isinstance(reason, str) or not reason.strip()):
        raise UsageError(f"unverified= takes the reason why the IR is not run, not {reason!r}")
    if reason and (case.reference is not None or case.more_inputs):
        raise UsageError(
            "with unverified= nothing runs, so reference= and more_inputs= have no use"
        )
    if case.more_inputs and case.has_fixed_reference and not case.calls:
        raise UsageError("with more_inputs=, reference= must be a callable: outputs fit one input")


class SnapshotCheck(PendingCheck):
    """Acts on the verdict of a check that has a snapshot: records it, and raises or stages."""

    def __init__(self, test: PendingTest, name: str | None = None) -> None:
        self._test, options = test, test.options
        is_a_copy = options.has_a_copy_of_the_snapshots
        # Sending the text back would not do: the copy may lack a comment or a state to be kept.
        if is_a_copy and options.update is not Update.NONE:
            raise UsageError(
                f"this xdist worker would update {options.snapshot_address}, which may not be the "
                "project's own snapshot folder. Update with -n in place of --tx, or without xdist"
            )
        release = "{}.{}".format(*options.versions.release)
        base = test.identity.path_in(options.snapshot_folder, name, None)
        variant = test.identity.path_in(options.snapshot_folder, name, release)
        has_reason = os.path.exists(variant) or any(bug.is_of_some_releases for bug in test.bugs)
        is_older = writes_variant(options.versions, options.base_release, has_reason)
        is_sweep = isinstance(test.item, GeneratedItem)
        self.slot = slot = open_slot(base, variant if is_older else None, is_sweep)
        self.policy = replace(FIXTURE, update=options.update)
        owned = [p.relative_to(options.snapshot_folder).as_posix() for p in (base, slot.written)]
        super().__init__(
            CheckRecord(
                test.item.nodeid,
                short_path(slot.written),
                State.FAILED.value,
                name,
                notes=options.targets_left_out,
                files=owned,
                spare_variant=owned[1] if slot.repeats_base and not is_a_copy else None,
            )
        )

    def act_on(self, verdict: Verdict, framework_version: str | None) -> None:
        """Raise if the check fails, and end the test if it shows a known bug."""
        self._test.checks.append(self)
        self.other_framework = other_framework(self.slot.stored, framework_version)
        if verdict.objection in SNAPSHOT_OBJECTIONS:
            self._test.object_to_snapshot(self._error(verdict))
            verdict = replace(verdict, objection=None)
        elif verdict.objection:
            raise self._error(verdict)
        if verdict.differs:
            self.change = self._diff(self.slot.text, text_of(verdict.entry))
        if verdict.writes:
            self._stage(verdict, framework_version)
        self.verdict = verdict
        reason = verdict.bugs[0].description if verdict.bugs else verdict.entry.unverified
        self.update(verdict=verdict.state.value, reason=reason)
        if verdict.bugs:
            self._test.conclude()

    def note_effect(self, cases: Mapping[Effect | None, Sequence[tuple[Stored, Outcome]]]) -> None:
        if effect := gravest(cases):
            stored, outcomes = zip(*cases[effect], strict=True)
            before = stored_verdict(s.entry for s in stored)
            self.update(effect=effect.value, before=before, after=numeric_verdict(outcomes))

    def _stage(self, verdict: Verdict, framework_version: str | None) -> None:
        if problem := self.slot.why_unwritable():
            bless = self._test.bless_command
            self.update(error=SnapshotError.__name__, message=problem, bless=bless)
            self._test.object_to_snapshot(SnapshotError(problem))
            return
        document = self.slot.updated(text_of(verdict.entry), framework_version)
        self.staged = self.slot.written, document
        self.update(staged=True, spare_variant=None)

    def _error(self, verdict: Verdict) -> CheckError:
        test, slot = self._test, self.slot
        stored = slot.stored
        diff = None
        if verdict.differs:
            diff = self._diff(slot.text, text_of(verdict.entry))
        elif verdict.entry.ir and not stored.problem:  # The headers would only repeat the failure.
            diff = self._diff(stored.entry.ir if stored.entry else None, verdict.entry.ir)
        context = MessageContext(
            stored,
            short_path(slot.compared),
            short_path(slot.written),
            diff,
            test.bless_command,
            test.options.versions,
            test.bugs,
            self.other_framework,
        )
        if verdict.objection is not Objection.UNUSABLE_SNAPSHOT:
            self.update(bless=test.bless_command)
        if verdict.failures and verdict.objection not in SNAPSHOT_OBJECTIONS:
            failures = with_saved_files(verdict.failures, test, slot.written.stem)
            self.record = with_failures(self.record, failures)
            return error_of(replace(verdict, failures=failures), context)
        self.update(error=SnapshotError.__name__, message=snapshot_headline(context))
        return error_of(verdict, context)

    def _diff(self, old: str | None, new: str) -> tuple[str, ...]:
        """Record the diff, and give it as the terminal shows it."""
        lines = diff_lines(old, new) if old else [f"+{line}" for line in new.splitlines()]
        self.update(diff=lines, is_new=old is None)
        return tuple(terminal_style(self._test.item.config).diff(lines))
