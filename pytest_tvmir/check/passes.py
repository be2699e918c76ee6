"""A module and passes: the module after is checked against the module before."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import tvm

from pytest_tvmir.check.execution import require_well_formed
from pytest_tvmir.check.module_before import ModuleBefore
from pytest_tvmir.check.reference import Reference
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.trial import Trial
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, SourceError, UsageError
from pytest_tvmir.core.failure import Blame, Culprit, Failed, Failure, Stage, Step
from pytest_tvmir.core.outcome import Outcome
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.text import NormalForm, normal_form


class Passes(HandBuilt):
    def __init__(self, case: Case, supervisor: Supervisor) -> None:
        if not is_ir(case.model):
            raise UsageError(f"check_pass takes TVM IR, not a {type(case.model).__name__}")
        self._steps = passes.steps_of(case.passes)
        if not self._steps:
            raise UsageError("check_pass needs at least one pass")
        super().__init__(case)
        self.supervisor = supervisor
        self.under_test: set[str] = set()
        """The names of the passes that ran."""
        self.preamble = ""
        """What the snapshot shows above the module after."""
        self._stages: list[tuple[str, Program]] = []
        """Each pass that changed the program, and what it made of it."""

    def convert(self) -> Program:
        self.printed_before = normal_form(self.given.module)
        before = text = self.printed_before.text
        program, module, notes = self.given, self.given.module, []
        has_changed: dict[str, bool] = {}
        for number, step in enumerate(self._steps, 1):
            label = step.name + (f" in {step.group}" if step.group else "")
            if step.skipped:
                notes.append(f"skipped: {label} ({step.skipped})")
                continue
            label += f" (pass {number} of {len(self._steps)})" if self._steps[1:] else ""
            module = self._apply(step, label, program.module if step.needs_types else module)
            program = self.given.transformed(module)
            earlier, text = text, normal_form(program.module).text
            if self.case.function in self.printed_before.functions and not program.has_entry():
                cause = f"{label} removed the function {self.case.function}"
                raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
            if text != earlier and normal_form(self.given.module).text != before:
                cause = f"{label} wrote to a constant of the module that it was given"
                raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
            if text != earlier:
                self._stages.append((label, program))
            name = step.group or step.name
            has_changed[name] = has_changed.get(name, False) or text != earlier
        notes += [f"{name} changed nothing" for name, changed in has_changed.items() if not changed]
        names = ", ".join(has_changed) or "no pass"
        self.preamble = "".join(_comment(note) for note in notes)
        if text == before:
            self.preamble += _comment(f"before and after {names}")
        else:
            self.preamble += f"# before\n{before}\n" + _comment(f"after {names}")
        return self._with_entry(program, normal_form(program.module))

    def _with_entry(self, after: Program, printed: NormalForm) -> Program:
        """Settle which function the inputs and the reference are for."""
        case = self.case
        self.program = self.given
        if case.function is not None and case.function not in self.printed_before.functions:
            self.program = after = program_for(after.module, function=case.function)
            if (
                case.reference is None
                and case.function in printed.functions
                and not case.unverified
            ):
                raise UsageError(f"{case.function} is new, so it needs reference= to be checked")
        elif case.function is None and case.reference is None and case.needs_made_inputs:
            names = [name for name in self.given.public_functions() if name in printed.functions]
            changed = changed_functions(names, self.printed_before, printed)
            if names[1:] and not self.given.has_entry():
                self.program = program_for(case.model, function=(changed or names)[0])
                return self.program.transformed(after.module)
        return after

    def _apply(self, step: passes.PassStep, label: str, module: Any) -> Any:
        with self.supervisor.doing(Step(Stage.PASS, label), ConversionError):
            with passes.recording_passes() as names:
                result = step.apply(module.clone())
            self.under_test |= names
        if not isinstance(result, tvm.IRModule):
            cause = f"{label} returned a {type(result).__name__}, not an IRModule"
            raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
        return result

    def with_blame(self, outcome: Outcome, trial: Trial) -> Outcome:
        """Name the pass that the first failure is due to."""
        if not outcome.failures:
            return outcome
        first, *others = outcome.failures

        def is_wrong(program: Program) -> bool:
            try:
                require_well_formed(program, self.supervisor)
            except Failed:
                return first.kind is ConversionError
            return first.kind is not ConversionError and trial.fails_alike(first, program)

        if first.kind is ConversionError and (fault := self._fault_of_the_input()):
            first = fault
        elif first.stage is Stage.PASS:
            first = replace(first, culprit=Culprit(Blame.PASS, first.subject))
        elif not (first.kind is SourceError or outcome.matched or self.supervisor.is_overdue):
            first = replace(first, culprit=self._culprit(is_wrong, trial.reference))
        return replace(outcome, failures=(first, *others))

    def _fault_of_the_input(self) -> Failure | None:
        """Some passes exist to mend ill-formed IR, so the input is checked only after a failure."""
        try:
            with failing_as(SourceError, "the module before the passes is ill formed"):
                self.given.check()
        except SourceError as fault:
            cause = f"{fault}\nThat is the input's fault, whatever the passes did."
            return Failure(SourceError, Stage.SOURCE, cause=cause)
        return None

    def _culprit(self, is_wrong: Callable[[Program], bool], reference: Reference) -> Culprit:
        called = reference.frontend.program or self.given
        if not self._stages:
            return Culprit(Blame.NO_PASS)
        before = called.transformed(self.given.module)
        if not isinstance(reference, ModuleBefore) and before.has_entry():
            with passes.context_without(self.under_test):
                if is_wrong(before):
                    return Culprit(Blame.MODULE_BEFORE)
        *earlier, (last, _) = self._stages
        stages = ((name, called.transformed(program.module)) for name, program in earlier)
        wrong = (name for name, stage in stages if stage.has_entry() and is_wrong(stage))
        return Culprit(Blame.PASS, next(wrong, last))


def changed_functions(names: Iterable[str], before: NormalForm, after: NormalForm) -> list[str]:
    """Those that are new, or that differ in their own text or in that of one that they call."""
    return [
        name
        for name in names
        if any(before.functions.get(n) != after.functions[n] for n in after.reached_from(name))
    ]


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}\n"
