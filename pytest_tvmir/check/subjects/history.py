"""Apply a test's passes step by step, and keep the module that each step made."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.subjects import steps
from pytest_tvmir.check.subjects.steps import Applied
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.failure import Failed, Failure, Stage
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.passes import Recorder
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import schedules
from pytest_tvmir.ir.text import NormalForm, normal_form


class History:
    def __init__(self, case: Case, supervisor: Supervisor) -> None:
        self._case, self._supervisor = case, supervisor
        # An audit has watched the test apply one step itself.
        self._watched = case.passes if isinstance(case.passes, Applied) else None
        self._steps = [self._watched.step] if self._watched else passes.numbered_steps(case.passes)
        if not self._steps:
            raise UsageError("check_pass needs at least one pass")
        self.changes: list[Applied] = []
        """The steps that changed the module."""
        self.under_test: set[str] = set()
        """The names of the passes that ran in those steps."""
        self.latest_recorder = Recorder()
        self.is_whole_pipeline = False
        self.before: Program
        self.after: Any
        self.printed_before: NormalForm
        self.printed_after: NormalForm

    def apply_to(self, before: Program) -> str:
        """Apply all steps, and give the lines that a snapshot shows above the module after."""
        self.before, self.printed_before = before, normal_form(before.module)
        program, module, printed = before, before.module, self.printed_before
        notes, ran, has_changed = [], set[str](), dict[str, bool]()
        for step in self._steps:
            if step.skipped:
                notes.append(f"skipped: {step.title} ({step.skipped})")
                continue
            applied = self._apply(step, program.module if step.needs_types else module)
            step, module = applied.step, applied.after
            program = before.transformed(module)
            earlier, printed = printed.text, normal_form(program.module)
            ran |= applied.recorder.names
            if not self._watched and (self.changes or printed.text == earlier):
                _require_its_own_input(applied)
            if printed.text != earlier:
                self._require_no_damage(applied.label, program)
                self.changes.append(applied)
                self.under_test |= applied.recorder.names
            name = step.group or step.name
            has_changed[name] = has_changed.get(name, False) or printed.text != earlier
        self.after, self.printed_after = program.module, printed
        self.is_whole_pipeline = passes.is_a_whole_pipeline(ran)

        notes += [f"{name} changed nothing" for name, changed in has_changed.items() if not changed]
        head, names = "".join(map(_comment, notes)), ", ".join(has_changed) or "no pass"
        if printed.text == self.printed_before.text:
            return head + _comment(f"before and after {names}")
        return f"{head}# before\n{self.printed_before.text}\n{_comment(f'after {names}')}"

    @property
    def is_lowering_tir(self) -> bool:
        """Whether only TVM's own TIR passes changed it. Its verifier may reject what they leave."""
        names = map(releases.tir_name, self.under_test)
        return bool(self.under_test) and all(name.startswith("tir.") for name in names)

    @property
    def stops_in_the_middle_of_lowering(self) -> bool:
        """A build starts from the beginning, so it need not accept such a module."""
        return self.is_lowering_tir and not self.is_whole_pipeline

    @property
    def has_a_schedule(self) -> bool:
        return any(applied.result for applied in self.changes)

    def function_after(self, before: Program) -> Program:
        """Give the same function after the passes, to be called with the same inputs."""
        after = before.transformed(self.after)
        after.is_lowered = self.is_whole_pipeline
        kinds = (schedules.other_gpu(applied.recorder.target) for applied in self.changes)
        after.other_gpu = next(filter(None, kinds), None)
        return after

    def has_changed(self, name: str) -> bool:
        """Say whether a function is new, or differs in its own text or in one that it calls."""
        before, after = self.printed_before.functions, self.printed_after
        return any(before.get(n) != after.functions[n] for n in after.reached_from(name))

    def _apply(self, step: passes.PassStep, module: Any) -> Applied:
        if self._watched:
            return self._watched
        self.latest_recorder = Recorder()
        is_bare = releases.kind_of(self._case.model) == "PrimFunc"
        return steps.apply(step, module, self.latest_recorder, self._supervisor, is_bare)

    def _require_no_damage(self, label: str, program: Program) -> None:
        function = self._case.function
        if function in self.printed_before.functions and not program.has_entry():
            cause = f"{label} removed the function {function}"
        # Relay's passes write types into their input, which does no harm.
        elif (
            program.function_kind != "relay.Function"
            and normal_form(self.before.module).text != self.printed_before.text
        ):
            cause = f"{label} wrote to a constant of the module that it was given"
        else:
            return
        raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))


def _require_its_own_input(applied: Applied) -> None:
    """Otherwise a Schedule would be compared with itself, or would undo the steps before it."""
    if applied.result and not applied.result.is_from_its_start():
        raise UsageError(
            f"{applied.label} was not made of the module that it is applied to. Give check_pass "
            "the module from before the schedule. In a list, use a Trace or a function"
        )


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}\n"
