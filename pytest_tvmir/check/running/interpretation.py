"""Interpret a program, where `execution` builds and runs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_tvmir.check.running.supervisor import Supervisor, Where
from pytest_tvmir.core.failure import Failed, Finding
from pytest_tvmir.core.samples import SampleId
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.interpreter import CannotInterpret, Interpreter, Result
from pytest_tvmir.ir import arrays, contents, passes, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.calling import Lifted
from pytest_tvmir.tensors.comparison import Shape
from pytest_tvmir.tensors.effects import with_effects

T = TypeVar("T")

# In iterations, of which the interpreter does about 20 million a second.
QUICK = 2**24
"""This is for a question that a build can answer too, if less surely."""
THOROUGH = 2**28

Answer = list[Any] | Finding | CannotInterpret
"""The flat outputs, or why the program has none, or why the interpreter cannot tell."""


@dataclass(frozen=True)
class Interpretation:
    """A program, and how to interpret it."""

    program: Program
    supervisor: Supervisor
    budget: int = QUICK
    without: Collection[str] = ()
    """The legalizing passes that must not be used, since they are under test."""
    unlegalized: Collection[str] = ()
    """The operators that the interpreter is to compute itself."""
    functions: Mapping[str, Any] | None = None
    """What a build has made of the program so far, to be run in its place and as it is."""
    checks_hints: bool = False
    """Whether an access outside a block's `T.reads` and `T.writes` is a fault."""

    def answers(self, arguments: Mapping[SampleId, Sequence[Any]]) -> dict[SampleId, Answer]:
        samples = list(arguments.values())

        def run(interpreter: Interpreter) -> list[Answer]:
            calls = [_Call(self.program, sample, interpreter) for sample in samples]
            results = interpreter.run(self.program.entry_name(), [call.passed for call in calls])
            return [
                call.outputs(result) if isinstance(result, Result) else result
                for call, result in zip(calls, results, strict=True)
            ]

        try:
            return dict(zip(arguments, self._isolated(samples, run), strict=True))
        except CannotInterpret as obstacle:
            return dict.fromkeys(arguments, obstacle)

    def open_result(self, arguments: Sequence[Any]) -> tuple[Finding, list[list[Any]]] | None:
        """Find an operation such as an overflow that reaches an output, and what else it allows."""

        def run(interpreter: Interpreter) -> tuple[Finding, list[list[Any]]] | None:
            call = _Call(self.program, arguments, interpreter)
            found = interpreter.open_result(self.program.entry_name(), call.passed)
            return found and (found[0], list(map(call.outputs, found[1])))

        with suppress(CannotInterpret):
            return self._isolated([arguments], run)
        return None

    def _isolated(self, samples: Sequence[Sequence[Any]], run: Callable[[Interpreter], T]) -> T:
        """A legalizer, or a packed function that the program calls, may crash. numpy does not."""
        if releases.IS_LEGACY:
            raise CannotInterpret("the interpreter does not know this release of TVM")

        def work() -> T:
            functions = self.functions or self._legalized(samples)
            return run(Interpreter(functions, self.budget, self.checks_hints))

        is_tir = self.program.function_kind == "PrimFunc" and self.functions is None
        try:
            is_in_a_fork = self.supervisor.settings.isolate == "all"
            if is_in_a_fork or (is_tir and not contents.has_packed_calls(self.program.module)):
                return self.supervisor.run(work, Where.HERE)
            return self.supervisor.run_search(work)
        except Failed:
            raise CannotInterpret("TVM crashed, or the time ran out") from None

    def _legalized(self, samples: Sequence[Sequence[Any]]) -> dict[str, Any]:
        with Attempt() as attempt:
            module = self.program.as_built(samples, releases.make_target(LLVM.spec))
            if self.program.function_kind == "Function":
                module = passes.legalized(module, self.without, self.unlegalized)
        if attempt.error:
            raise CannotInterpret(f"it cannot be legalized: {attempt.cause}")
        return releases.functions_of(module)


class _Call:
    """Passes arguments and collects outputs as a program's loader does."""

    def __init__(
        self, program: Program, arguments: Sequence[Any], interpreter: Interpreter
    ) -> None:
        def lift(lifted: Lifted, weights: list[Any]) -> Any:
            (result,) = interpreter.run(lifted.name, [weights])
            if not isinstance(result, Result):
                raise CannotInterpret(f"{lifted.name} has no result")
            return result.returned

        self._program, self._count = program, len(arguments)
        self._given = list(map(arrays.on_host, program.all_arguments(arguments)))
        self._calling = program.calling()
        self.passed = self._calling.arguments(self._given, lift) if self._calling else self._given

    def outputs(self, result: Result) -> list[Any]:
        after = list(result.arguments)
        if self._calling:
            written = dict(zip(map(id, self.passed), after, strict=True))
            after = [written.get(id(argument), argument) for argument in self._given]
        shown = [after[place] for place in self._program.shown()]
        if self._program.function_kind == "PrimFunc":
            return shown
        outputs = _flat(result.returned)
        if shown:
            return outputs + shown
        return with_effects(outputs, self._given[: self._count], after[: self._count])


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple) and not isinstance(value, Shape):
        return [leaf for item in value for leaf in _flat(item)]
    if releases.is_node(value):
        raise CannotInterpret(f"it returns a {releases.kind_of(value)}, which cannot be compared")
    return [value]
