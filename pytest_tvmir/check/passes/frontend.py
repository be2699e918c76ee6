"""A module and passes, as the frontend of a check."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pytest_tvmir.check.limits import require_worth_running
from pytest_tvmir.check.passes import stages
from pytest_tvmir.check.passes.pairing import narrowed_for
from pytest_tvmir.check.passes.stages import Applied
from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, UsageError
from pytest_tvmir.core.failure import Failed, Failure, Stage
from pytest_tvmir.frontends.handbuilt import HandBuilt
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.passes import Recorder
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir, program_for
from pytest_tvmir.ir.releases import kind_of
from pytest_tvmir.ir.text import NormalForm, normal_form

ADJOINT = "_adjoint"


class Passes(HandBuilt):
    def __init__(self, case: Case, supervisor: Supervisor) -> None:
        if not is_ir(case.model):
            raise UsageError(f"check_pass takes TVM IR, not a {type(case.model).__name__}")
        self.is_done = isinstance(case.passes, Applied)
        """Whether a test has applied the passes itself."""
        self._steps = [case.passes.step] if self.is_done else passes.numbered_steps(case.passes)
        if not self._steps:
            raise UsageError("check_pass needs at least one pass")
        super().__init__(case)
        self.supervisor = supervisor
        self.under_test: set[str] = set()
        """The names of the passes that ran in `changes`."""
        self.preamble = ""
        """What the snapshot shows above the module after."""
        self.changes: list[Applied] = []
        """The steps that changed the module."""
        self.recorder = Recorder()
        """That of the latest step."""
        self.is_whole_pipeline = False

    def convert(self) -> Program:
        self.printed_before = printed = normal_form(self.given.module)
        before, notes, ran = printed.text, [], set[str]()
        program, module = self.given, self.given.module
        has_changed: dict[str, bool] = {}
        for step in self._steps:
            if step.skipped:
                notes.append(f"skipped: {step.title} ({step.skipped})")
                continue
            applied = self._apply(step, program.module if step.needs_types else module)
            module, program = applied.after, self.given.transformed(applied.after)
            earlier, printed = printed.text, normal_form(program.module)
            ran |= applied.recorder.names
            if printed.text != earlier:
                self._require_no_damage(applied.label, program)
                self.changes.append(applied)
                self.under_test |= applied.recorder.names
            name = step.group or step.name
            has_changed[name] = has_changed.get(name, False) or printed.text != earlier
        notes += [f"{name} changed nothing" for name, changed in has_changed.items() if not changed]
        names = ", ".join(has_changed) or "no pass"
        self.preamble = "".join(_comment(note) for note in notes)
        if printed.text == before:
            self.preamble += _comment(f"before and after {names}")
        else:
            self.preamble += f"# before\n{before}\n" + _comment(f"after {names}")
        self.is_whole_pipeline = passes.is_a_whole_pipeline(ran)
        self.after, self.printed_after = program.module, printed
        self.program = self._choose_function()
        if self.case.seeks_doubts:
            require_worth_running(self.program, self.called_like(self.program))
        elif not (self.case.unverified or printed.functions) and self.changes:
            label = self.changes[-1].label
            cause = f"{label} removed every function"
            raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
        return self.called_like(self.program)

    def pair(self, frontend: HandBuilt, before: Program) -> Program:
        """Have a frontend's inputs serve one function, and give that function after the passes."""
        if before.module is not self.after:
            has_inputs = not frontend.case.needs_made_inputs
            before = narrowed_for(before, self.after, self.changes, has_inputs)
        frontend.adopt(before)
        return self.called_like(frontend.program or before)

    @property
    def is_lowering_tir(self) -> bool:
        """Whether only TVM's own TIR passes changed it. They leave what its verifier may reject."""
        names = map(releases.tir_name, self.under_test)
        return bool(self.under_test) and all(name.startswith("tir.") for name in names)

    def called_like(self, before: Program) -> Program:
        after = before.transformed(self.after)
        after.is_lowered = self.is_whole_pipeline
        return after

    def _apply(self, step: passes.PassStep, module: Any) -> Applied:
        if self.is_done:
            return self.case.passes
        self.recorder, is_bare = Recorder(), kind_of(self.model) == "PrimFunc"
        return stages.apply(step, module, self.recorder, self.supervisor, is_bare)

    def _require_no_damage(self, label: str, program: Program) -> None:
        if self.case.function in self.printed_before.functions and not program.has_entry():
            cause = f"{label} removed the function {self.case.function}"
        # Relay's passes write types into their input, which does no harm.
        elif (
            program.function_kind != "relay.Function"
            and normal_form(self.given.module).text != self.printed_before.text
        ):
            cause = f"{label} wrote to a constant of the module that it was given"
        else:
            return
        raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))

    def _choose_function(self) -> Program:
        """The one that the inputs are for: as it was before the passes, unless it is new."""
        case, before, after = self.case, self.printed_before, self.printed_after
        if case.function is not None and case.function not in before.functions:
            if (
                case.reference is not None
                or case.unverified
                or case.function not in after.functions
            ):
                return program_for(self.after, function=case.function)
            if (primal := case.function.removesuffix(ADJOINT)) not in before.functions:
                raise UsageError(f"{case.function} is new, so it needs reference= to be checked")
            self.given.entry = primal
        elif case.function is None and case.reference is None and case.needs_made_inputs:
            names = [name for name in self.given.public_functions() if name in after.functions]
            if names[1:] and not self.given.has_entry():
                changed = changed_functions(names, before, after)
                return program_for(case.model, function=(changed or names)[0])
        return self.given


def changed_functions(names: Iterable[str], before: NormalForm, after: NormalForm) -> list[str]:
    """Those that are new, or that differ in their own text or in that of one that they call."""
    return [
        name
        for name in names
        if any(before.functions.get(n) != after.functions[n] for n in after.reached_from(name))
    ]


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}\n"
