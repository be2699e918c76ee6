"""A module and passes: the module after is checked against the module before."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from pytest_tvmir.check.execution import Execution, execute
from pytest_tvmir.check.supervisor import Guard
from pytest_tvmir.core.errors import CheckError, ConversionError, SourceError, UsageError
from pytest_tvmir.core.raising import failing_as
from pytest_tvmir.core.records import LLVM, Case
from pytest_tvmir.frontends.handbuilt import HandBuiltSource
from pytest_tvmir.frontends.interface import Converted, Sample
from pytest_tvmir.ir import passes
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import is_ir
from pytest_tvmir.ir.text import normal_form


@dataclass(frozen=True)
class Stage:
    """The program as a pass that changed it has left it."""

    label: str
    program: Program


class PassSource(HandBuiltSource):
    converting = "applying the passes"

    def __init__(self, case: Case, guard: Guard) -> None:
        if not is_ir(case.model):
            raise UsageError(f"check_pass takes TVM IR, not a {type(case.model).__name__}")
        self._steps = passes.steps_of(case.passes)
        if not self._steps:
            raise UsageError("check_pass needs at least one pass")
        super().__init__(case)
        self._guard = guard
        self._stages: list[Stage] = []
        self._under_test: set[str] = set()
        self.is_referenced_by_tvm = case.reference is None
        if case.reference is None:
            self.reference_name = "the module before the passes"

    def convert(self) -> Converted:
        before = text = normal_form(self.program.module).text
        program, module, notes = self.program, self.program.module, []
        has_changed: dict[str, bool] = {}
        for number, step in enumerate(self._steps, 1):
            label = step.name + (f" in {step.group}" if step.group else "")
            if step.skipped:
                notes.append(f"skipped: {label} ({step.skipped})")
                continue
            label += f" (pass {number} of {len(self._steps)})" if self._steps[1:] else ""
            module = self._apply(step, label, program.module if step.needs_types else module)
            program = self.program.transformed(module)
            earlier, text = text, normal_form(program.module).text
            if text != earlier:
                self._stages.append(Stage(label, program))
            name = step.group or step.name
            has_changed[name] = has_changed.get(name, False) or text != earlier
        notes += [f"{name} changed nothing" for name, changed in has_changed.items() if not changed]
        names = ", ".join(has_changed) or "no pass"
        preamble = "".join(_comment(note) for note in notes)
        if text == before:
            return Converted(program, preamble=preamble + _comment(f"before and after {names}"))
        preamble += f"# before\n{before}\n" + _comment(f"after {names}")
        return Converted(program, preamble=preamble)

    def blame_input(self, error: ConversionError) -> CheckError:
        """Some passes exist to mend ill-formed IR, so the input is checked only after a failure."""
        try:
            with failing_as(SourceError, "the module before the passes is ill formed"):
                self.program.check()
        except SourceError as fault:
            return SourceError(f"{fault}\nThat is the input's fault, whatever the passes did.")
        return error

    def _apply(self, step: passes.Step, label: str, module: Any) -> Any:
        with self._guard.stage(f"applying {label}", ConversionError):
            with passes.recording_passes() as names:
                result = step.apply(module.clone())
            self._under_test |= names
        if not isinstance(result, tvm.IRModule):
            raise ConversionError(f"{label} returned a {type(result).__name__}, not an IRModule")
        return result

    def expected(self, samples: Sequence[Sample]) -> list[list[Any]]:
        if not self.is_referenced_by_tvm:
            return super().expected(samples)
        # A build runs passes too, and a broken one would agree with itself.
        with passes.context_without(self._under_test):
            execution = self._run(self.program, samples)
        if execution.failure is None:
            return list(execution.outputs)
        if failure := self._run(self.program, samples).failure:
            raise SourceError(
                "\n".join(
                    [
                        "the module before the passes cannot run, which is the input's fault",
                        f"{failure.kind}: {failure.headline}",
                        *failure.details,
                        'Mend the module or its inputs, or pass unverified="reason".',
                    ]
                )
            )
        raise SourceError(
            f"the build cannot do without {', '.join(sorted(self._under_test))}, so the module "
            "before is no independent reference\n"
            'Pass reference= (a callable or the expected outputs), or unverified="reason".'
        )

    def _run(self, program: Program, samples: Sequence[Sample]) -> Execution:
        return execute(program, LLVM, [self.arguments(s) for s in samples], self._guard)

    def first_wrong_pass(self, is_wrong: Callable[[Program], bool]) -> list[str]:
        if not self._stages:
            return ["The passes changed nothing, so the fault lies in the build or the reference."]
        if not self.is_referenced_by_tvm:
            with passes.context_without(self._under_test):
                if is_wrong(self.program):
                    return ["The module before the passes fails in the same way."]
        *earlier, last = self._stages
        culprit = next((stage for stage in earlier if is_wrong(stage.program)), last)
        return [f"first wrong pass: {culprit.label}"]


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}\n"
