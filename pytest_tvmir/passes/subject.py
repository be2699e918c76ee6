"""The subjects of `check_pass`: a function after some passes, and the same in wider floats."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.check.inputs.samples import Inputs
from pytest_tvmir.check.judge.oracle import Oracle, Outputs
from pytest_tvmir.check.judge.rounding import Precision, narrowest
from pytest_tvmir.check.references import python_oracle
from pytest_tvmir.check.running.execution import require_well_formed
from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.subjects import ExtraCheck, Subject, Text, public_functions
from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import ConversionError, SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import (
    Blame,
    CannotJudge,
    Culprit,
    Failed,
    Failure,
    Reason,
    Stage,
    Step,
    failure_of,
)
from pytest_tvmir.core.samples import FIRST
from pytest_tvmir.core.targets import Target
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends.choosing import HandBuilt
from pytest_tvmir.ir import scripts
from pytest_tvmir.ir.contents import Contents, numbers_in
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.releases import functions_of, kind_of, scalar_dtype
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.passes import gradients
from pytest_tvmir.passes.module_before import ModuleBefore
from pytest_tvmir.passes.pairing import with_bound_values
from pytest_tvmir.passes.steps import History
from pytest_tvmir.printer import normal_form
from pytest_tvmir.tensors.comparison import compare
from pytest_tvmir.tensors.portable import seeded
from pytest_tvmir.tensors.signatures import leaves

_MOST_AUDITED_ELEMENTS = 2**25  # An audit skips larger inputs, to spare time and memory.
# A snapshot may give these as the reason why a function did not run. Any other is DOES_NOT_RUN.
_REASONS_IN_SNAPSHOTS = (Reason.OTHER_PARAMETERS, Reason.NO_INPUTS, Reason.NEEDS_THE_PASSES)

# These depend on the bits or the bytes of a dtype.
_DEPENDS_ON_WIDTH = re.compile(r"reinterpret|alloc_storage|\.view\(|packed|extern|tvm_")


class PassResult(Subject):
    """One function of the module after. Its samples are for the function before the passes."""

    starts_from_ir = True
    oracle_can_run_first = False  # The passes may add the function, or bind its parameters.
    frontend: HandBuilt
    is_made_by_passes = True

    def __init__(self, case: Case, supervisor: Supervisor, history: History | None = None) -> None:
        """Pass `history` for one more function of a module that the passes have made already."""
        super().__init__(HandBuilt(case), supervisor)
        self.history = history or History(case, supervisor)
        self._is_converted = self._is_prepared = False

    def oracle(self) -> Oracle:
        if self.case.reference is None:
            return ModuleBefore(self.frontend, self.history.under_test, self.supervisor)
        return python_oracle(self.frontend, self.supervisor)

    @property
    def is_half_lowered(self) -> bool:
        return self.history.stops_in_the_middle_of_lowering

    @property
    def has_a_schedule(self) -> bool:
        return self.history.has_a_schedule

    def convert(self) -> None:
        if self._is_converted:
            return
        case, history = self.case, self.history
        with self.supervisor.doing(Step(Stage.IMPORT, self.frontend.name)):
            with seeded(f"{case.seed} convert"):
                preamble = history.apply_to(self.frontend.given)
            self._set_program(self._chosen_function())
            if case.is_automatic:
                self._require_worth_running()
            elif not (case.unverified or self.printed.functions) and history.changes:
                label = history.changes[-1].label
                cause = f"{label} removed every function"
                raise Failed(Failure(ConversionError, Stage.PASS, label, cause=cause))
        self.text = Text(self.printed.text, self.printed.ops, preamble)
        if not history.is_lowering_tir:
            require_well_formed(self.program, self.supervisor)
        if case.function is not None:
            self.program.entry_name()  # This raises if there is no such function.

    def prepare_to_run(self) -> None:
        if self._is_prepared:
            return
        if self.program.has_entry():
            super().prepare_to_run()
        history, before = self.history, self._before
        if before.module is not history.after:
            has_inputs = not self.case.needs_made_inputs
            before = with_bound_values(before, history.after, history.changes, has_inputs)
        self.frontend.adopt(before)
        self._set_program(self._before)
        calling = self.program.calling() if self.program.has_entry() else None
        pairs = calling.pairs() if calling else ()
        self.precision = Precision(
            narrowest(history.before.module, history.after),
            casts_outputs=any(old.dtype != new.dtype for old, new in pairs),
        )
        self._is_prepared = True

    @property
    def is_worth_interpreting(self) -> bool:
        return self.program.has_entry()

    def hidden_fault(self, inputs: Inputs, matched: Sequence[Target]) -> Failure | None:
        return super().hidden_fault(inputs, matched) if self.precision.narrowed_to is None else None

    def second_opinion(self, inputs: Inputs, outputs: Outputs) -> ExtraCheck | None:
        """Check the function with its floats widened again, or else against the module before."""
        if self._before.module is self.history.after:  # The function is new.
            return None
        narrow = self.precision.narrowed_to
        if narrow is not None:
            module = _widened(self.program.module, narrow.name, self._before.module)
            if module is None:
                return None
            widened = Widened(self, self.program.transformed(module), narrow.name)
            return ExtraCheck(widened, Inputs(inputs.oracle))
        # `reference=` says nothing of what a PrimFunc reads from its outputs, or writes elsewhere.
        # The module before does, if it agrees with the reference.
        if self.case.reference is None or not self.program.buffer_names():
            return None
        first = inputs.samples[FIRST]
        case = replace(self.case, reference=None, inputs=first.args, kwargs=first.kwargs)
        subject = self._sibling(case)
        # The reference has vouched for the passes, so the build may use them.
        before = Inputs(ModuleBefore(subject.frontend, (), self.supervisor))
        try:
            expected = before.expected[FIRST][: len(outputs)]
            differs = compare(outputs, expected, inputs.oracle.tolerance)
        except (Failed, SourceError, Unavailable):
            return None
        return None if differs else ExtraCheck(subject, before)

    def other_functions(self) -> Sequence[str]:
        public_before = public_functions(self.history.before, self.history.printed_before)
        were_public = set(public_before) & self.printed.functions.keys()
        names = {*super().other_functions(), *were_public} - {self.program.entry_name()}
        return list(filter(self.history.has_changed, sorted(names)))

    def other_function(self, name: str) -> ExtraCheck | Reason:
        old = self.history.printed_before.functions
        primal = name if name in old else name.removesuffix(gradients.ADJOINT)
        if primal not in old:
            return Reason.NEW_FUNCTION
        if primal != name and kind_of(self.history.after[name]) != "Function":
            return Reason.NEW_FUNCTION
        case = replace(self.case, more_inputs=(), reference=None, function=primal)
        if self._before.entry_name() != primal:
            case = replace(case, inputs=(), kwargs={})
        try:
            subject = self._sibling(case)
            if not subject.program.has_entry():
                return Reason.OTHER_PARAMETERS
            inputs = Inputs(subject.oracle())
            _ = inputs.expected
        except (Failed, SourceError, Unavailable) as error:
            reason = failure_of(error).reason
            return reason if reason in _REASONS_IN_SNAPSHOTS else Reason.DOES_NOT_RUN
        if primal == name:
            return ExtraCheck(subject, inputs)
        try:
            return self._adjoint(name, inputs)
        except CannotJudge as obstacle:
            return obstacle.reason

    @property
    def _before(self) -> Program:
        assert self.frontend.program is not None
        return self.frontend.program

    def _set_program(self, before: Program) -> None:
        self.frontend.program = before
        self.program = self.history.function_after(before)
        self.printed = self.history.printed_after
        self._is_converted = True

    def _sibling(self, case: Case, program: Program | None = None) -> PassResult:
        """Make a subject of another function, or of other inputs, with no pass applied again."""
        subject = PassResult(case, self.supervisor, self.history)
        subject.capture()
        subject._set_program(program or subject.frontend.given)
        subject.prepare_to_run()
        return subject

    def _adjoint(self, name: str, primal: Inputs) -> ExtraCheck:
        """Check a function that Gradient has made against central differences of its primal."""
        adjoint = RelaxProgram(self.history.after)
        adjoint.entry = name
        # Later passes may rename the variables from which it can be told whose gradients they are.
        modules = (applied.after for applied in self.history.changes)
        first_made = next(m for m in modules if name in functions_of(m))
        sample, outputs = gradients.telling_sample(primal)
        arrays = gradients.differentiated_arrays(
            primal.frontend.parameters() or [], adjoint, gradients.gradients_of(first_made[name])
        )
        case = replace(primal.frontend.case, inputs=sample.args, kwargs=sample.kwargs)
        subject = self._sibling(case, adjoint)
        subject.precision = Precision()
        oracle = gradients.Differences(subject.frontend, primal.oracle, sample, outputs, arrays)
        own_reasons = Reason.NOISY_DIFFERENCES, Reason.OTHER_DEVICE, Reason.MISSING_FUNCTION
        inputs = Inputs(oracle)
        for point in gradients.further_points(primal, sample):
            oracle.add_to(inputs, *point)
        return ExtraCheck(subject, inputs, own_reasons)

    def _chosen_function(self) -> Program:
        """Find the function that the inputs are for: as it was before the passes, unless new."""
        case, history, given = self.case, self.history, self.frontend.given
        before, after = history.printed_before.functions, history.printed_after.functions
        if case.function is not None and case.function not in before:
            if case.reference is not None or case.unverified or case.function not in after:
                return program_for(history.after, function=case.function)
            primal = case.function.removesuffix(gradients.ADJOINT)
            if primal not in before:
                raise UsageError(f"{case.function} is new, so it needs reference= to be checked")
            given.entry = primal
        elif case.function is None and case.reference is None and case.needs_made_inputs:
            public = public_functions(given, history.printed_before)
            names = [name for name in public if name in after]
            if len(names) > 1 and not given.has_entry():
                changed = filter(history.has_changed, names)
                return program_for(case.model, function=next(changed, names[0]))
        return given

    def _require_worth_running(self) -> None:
        """Raise CannotJudge for IR that was never meant to run, as an audit may see."""
        before = self._before
        with Attempt() as check:
            if before.function_kind != "PrimFunc":  # TVM's own lowering leaves ill-formed TIR.
                before.check()
        if check.error:
            raise CannotJudge(Reason.ILL_FORMED)
        if not (before.has_entry() and self.program.has_entry()):
            raise CannotJudge(Reason.NO_FUNCTION)
        shapes = (leaf.sizes or () for leaf in leaves(before.parameters()) if leaf.kind == "tensor")
        sizes = (math.prod(size for size in shape if isinstance(size, int)) for shape in shapes)
        if sum(sizes) > _MOST_AUDITED_ELEMENTS:
            raise CannotJudge(Reason.TOO_LARGE)


class Widened(Subject):
    """The module after passes that narrow the floats, with those widened again.

    Rounding in the narrow type cannot explain an error that is left in it.
    """

    starts_from_ir = True

    def __init__(self, narrowed: PassResult, program: Program, narrow: str) -> None:
        super().__init__(narrowed.frontend, narrowed.supervisor)
        self._narrowed = narrowed
        self._narrow = narrow
        self.program = program
        self.precision = Precision(casts_outputs=narrowed.precision.casts_outputs)

    @property
    def is_worth_interpreting(self) -> bool:
        return False

    def oracle(self) -> Oracle:
        return self._narrowed.oracle()

    def convert(self) -> None:
        self.printed = normal_form(self.program.module)

    def counts(self, failure: Failure) -> Failure | None:
        """Count only a mismatch. No pass made this module, so it need not build or run."""
        if failure.mismatch is None or failure.reason or failure.is_blamed_on(Blame.DRIFT):
            return None
        changes = self._narrowed.history.changes
        culprit = Culprit(Blame.PASS, changes[0].label) if len(changes) == 1 else None
        advice = f"This is with {self._narrow} widened again, so its rounding is not the cause."
        return replace(failure, advice=advice, culprit=failure.culprit or culprit)


def _widened(module: Any, narrow: str, before: Any) -> Any:
    """Replace a narrow float by a wide one. Return None unless that undoes all its rounding."""
    source = Contents(before)
    if narrow in source.dtypes or _has_rounded_constants(module, narrow, source.operands):
        return None
    wide = "float64" if "float64" in source.dtypes else "float32"
    with Attempt():
        text, constants = scripts.script_of(module)
        if not _DEPENDS_ON_WIDTH.search(text):
            result = scripts.parsed(re.sub(rf"\b{narrow}(?=\b|x\d)", wide, text), constants)
            # TVMScript does not spell out that a buffer is of float32.
            if narrow not in Contents(result).dtypes:
                return result
    return None


def _has_rounded_constants(module: Any, narrow: str, exact: set[float]) -> bool:
    """Say whether a constant of the narrow dtype may differ from those of the module before."""
    for node in walk(list(functions_of(module).values())):
        if node.kind == "FloatImm":
            dtype = scalar_dtype(node.obj)
        elif node.kind == "Constant":
            dtype = str(getattr(node["value"], "dtype", ""))
        else:
            continue
        if dtype == narrow:
            numbers = numbers_in(node.obj)
            if not numbers or not set(numbers) <= {0, *exact}:
                return True
    return False
