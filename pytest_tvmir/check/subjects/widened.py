"""The module after some passes, with the narrow float that they brought in made wide again.

Rounding in the narrow type cannot explain an error that is left in it.
"""

from __future__ import annotations

from dataclasses import replace

from pytest_tvmir.check.judging.narrowing import Precision
from pytest_tvmir.check.judging.oracle import Oracle
from pytest_tvmir.check.subjects.base import Subject
from pytest_tvmir.core.failure import Blame, Culprit, Failure
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.text import normal_form
from pytest_tvmir.ir.widening import widened


class Widened(Subject):
    starts_from_ir = True

    def __init__(self, narrowed: PassResult, program: Program, narrow: str) -> None:
        super().__init__(narrowed.frontend, narrowed.supervisor)
        self._narrowed, self._narrow, self.program = narrowed, narrow, program
        self.precision = Precision(casts_outputs=narrowed.precision.casts_outputs)

    @classmethod
    def of(cls, narrowed: PassResult, narrow: str) -> Widened | None:
        before = narrowed.frontend.program
        module = before and widened(narrowed.program.module, narrow, before.module)
        return (
            None if module is None else cls(narrowed, narrowed.program.transformed(module), narrow)
        )

    @property
    def is_worth_interpreting(self) -> bool:
        return False

    def oracle(self) -> Oracle:
        return self._narrowed.oracle()

    def convert(self) -> None:
        self.printed = normal_form(self.program.module)

    def counts(self, failure: Failure) -> Failure | None:
        """No pass made this module, so it is no fault if it does not build or run."""
        if failure.mismatch is None or failure.reason or failure.is_blamed_on(Blame.DRIFT):
            return None
        changes = self._narrowed.history.changes
        culprit = Culprit(Blame.PASS, changes[0].label) if len(changes) == 1 else None
        advice = f"This is with {self._narrow} widened again, so its rounding is not the cause."
        return replace(failure, advice=advice, culprit=failure.culprit or culprit)
