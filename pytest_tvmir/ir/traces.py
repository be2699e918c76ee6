"""Watch the making of a `Schedule`, and replay its trace one primitive at a time."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import tvm

from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import identity, kind_of, s_tir

Schedule = s_tir.Schedule
Trace = s_tir.schedule.Trace


@dataclass(frozen=True)
class Primitive:
    text: str
    """The call as its author would write it."""
    after: Any
    """The schedule's module after the call."""


@dataclass(frozen=True)
class Scheduling:
    """A schedule, and the module that it started from."""

    schedule: Any
    start: Any

    def kinds(self) -> set[str]:
        """Name its primitives. A new layout counts only if it is that of an argument."""
        trace = self.schedule.trace
        if not trace:
            return set()
        kinds = {str(instruction.kind.name) for instruction in trace.insts}
        if _arguments(self.start) == _arguments(self.schedule.mod):
            kinds.discard("TransformLayout")
        return kinds

    def is_from_its_start(self) -> bool:
        """Say whether the trace leads from `start` to the schedule's module."""
        return self._replay(Schedule(self.start))

    def _replay(self, replay: Any, before_each: Callable[..., Any] | None = None) -> bool:
        """Apply the trace to `replay`, and say whether that gives the schedule's module."""
        with Attempt() as attempt:
            trace = self.schedule.trace
            if trace is not None:
                trace.apply_to_schedule(replay, False, before_each)
        return not attempt.error and _are_alike(replay.mod, self.schedule.mod)

    def primitives(self) -> list[Primitive]:
        """Give those that change the module, or none if the trace does not lead to its result."""
        trace, replay = self.schedule.trace, Schedule(self.start)
        modules, names = [], []

        def before(instruction: Any, inputs: Any, attrs: Any, decision: Any) -> Any:
            known = {}
            for recorded, replayed in zip(instruction.inputs, inputs, strict=True):
                if name := _name_of(replay, replayed):
                    known[identity(recorded)] = name
            names.append(known)
            modules.append(replay.mod.clone())
            return decision

        if not self._replay(replay, before):
            return []
        with Attempt() as attempt:
            pairs = zip(_calls(trace), names, strict=True)
            texts = [_as_written(call, variables, known) for (call, variables), known in pairs]
        if attempt.error:
            return []
        steps = zip(texts, itertools.pairwise([*modules, replay.mod]), strict=True)
        return [Primitive(text, b) for text, (a, b) in steps if not releases.structural_equal(a, b)]

    def source(self, module: Any) -> str:
        """Write Python that schedules `mod`, which is `module`. This may raise ValueError."""
        trace = self.schedule.trace
        name = _place_in(module, self.start)
        for instruction in trace.insts:
            for value in (*instruction.inputs, *instruction.attrs):
                # TVM does not escape these characters.
                if isinstance(value, str) and re.search(r"""["'\\\n]""", value):
                    raise ValueError("a name in the trace cannot be written down")
        start, end = "mod", "mod = sch.mod"
        if name is not None:
            start, end = f"mod[{name!r}]", f'mod[{name!r}] = sch.mod["main"]'
        lines = [f"sch = {s_tir.__name__}.Schedule({start})", *map(str, trace.as_python()), end]
        if any(re.search(r"\bT\.", line) for line in lines):
            lines.insert(0, f"T = tvm.script.{releases.tir.__name__.rpartition('.')[2]}")
        return "".join(f"{line}\n" for line in lines)

    def is_of_a_function_in(self, module: Any) -> bool:
        return _place_in(module, self.start) is not None

    def put_into(self, module: Any, scheduled: Any) -> Any:
        """Give a module like `module`. `scheduled` is a state of the schedule's own module."""
        name = _place_in(module, self.start)
        if name is None:
            return scheduled.clone()
        module = module.clone()
        module[name] = scheduled["main"]
        return module


@contextmanager
def watching(note: Callable[[Scheduling], None]) -> Iterator[None]:
    """Show `note` each Schedule that Python code creates."""
    create = Schedule.__init__

    @functools.wraps(create)
    def created(schedule: Any, *args: Any, **kwargs: Any) -> None:
        create(schedule, *args, **kwargs)
        note(Scheduling(schedule, schedule.mod.clone()))

    with mock.patch.object(Schedule, "__init__", created):
        yield


def applied(trace: Any, module: Any) -> Any:
    """Apply a trace to a module, or else to its only PrimFunc, and return the Schedule."""
    functions = list(_prim_funcs(module).values())
    with Attempt() as attempt:
        schedule = Schedule(module)
        trace.apply_to_schedule(schedule, False)
    if attempt.error is None:
        return schedule
    if len(functions) != 1:
        raise attempt.error
    # A trace names the function `main` if its Schedule was made of a single one.
    schedule = Schedule(functions[0])
    trace.apply_to_schedule(schedule, False)
    return schedule


def scheduling_of(schedule: Any, module: Any) -> Scheduling:
    """Find what a Schedule that nobody watched was made of: a module, or one of its functions."""
    functions = list(_prim_funcs(module).values())
    if _has_only_main(schedule.mod):
        own = set(map(identity, schedule.mod["main"].params))
        related = [f for f in functions if own & set(map(identity, f.params))] or functions
        if len(related) == 1:
            return Scheduling(schedule, tvm.IRModule({"main": related[0]}))
    return Scheduling(schedule, module)


def _place_in(module: Any, start: Any) -> str | None:
    """Name the function of a module that a Schedule has as its only one."""
    if not _has_only_main(start):
        return None
    functions = _prim_funcs(module).items()
    return next((name for name, f in functions if _is_same_function(f, start["main"])), None)


def _are_alike(one: Any, other: Any) -> bool:
    ours, theirs = _prim_funcs(one), _prim_funcs(other)
    return ours.keys() == theirs.keys() and all(_is_same_function(ours[n], theirs[n]) for n in ours)


def _is_same_function(one: Any, other: Any) -> bool:
    one, other = one.without_attr("global_symbol"), other.without_attr("global_symbol")
    return bool(releases.structural_equal(one, other))


def _has_only_main(module: Any) -> bool:
    return list(releases.functions_of(module)) == ["main"]


def _prim_funcs(module: Any) -> dict[str, Any]:
    return {n: f for n, f in releases.functions_of(module).items() if kind_of(f) == "PrimFunc"}


def _arguments(module: Any) -> dict[str, list[int]]:
    functions = _prim_funcs(module).items()
    return {n: list(map(identity, releases.prim_func_parameters(f))) for n, f in functions}


def _name_of(schedule: Any, variable: Any) -> ast.expr | None:
    """Name the loop, block or number that a numbered variable of a trace stands for."""
    if not str(kind_of(variable)).endswith(("RV", "Var")):
        return None
    with Attempt():
        value = schedule.get(variable)
        if kind_of(value) == "For":
            return ast.Name(releases.name_of(value.loop_var))
        return ast.Constant(value if isinstance(value, int) else str(value.name_hint))
    return None


def _calls(trace: Any) -> Iterator[tuple[ast.Call, Mapping[str, int]]]:
    """Yield the call of each instruction, with the variables that have been set so far."""
    variables: dict[str, int] = {}
    for instruction, line in zip(trace.insts, trace.as_python(), strict=True):
        statement: Any = ast.parse(str(line)).body[0]
        yield statement.value, dict(variables)
        targets = (node for each in getattr(statement, "targets", ()) for node in ast.walk(each))
        names = (node.id for node in targets if isinstance(node, ast.Name))
        variables |= zip(names, map(identity, instruction.outputs), strict=False)


def _as_written(call: Any, variables: Mapping[str, int], known: Mapping[int, ast.expr]) -> str:
    """Write a call without its defaults, and without the keywords of its required arguments."""

    class Naming(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return known.get(variables.get(node.id, 0), node)

    call = Naming().visit(call)
    parameters = inspect.signature(getattr(Schedule, call.func.attr)).parameters
    arguments = list(map(ast.unparse, call.args))
    for keyword in call.keywords:
        value, default = ast.unparse(keyword.value), parameters[keyword.arg].default
        if default is inspect.Parameter.empty:
            arguments.append(value)
        elif value != repr(default):
            arguments.append(f"{keyword.arg}={value}")
    return f"{call.func.attr}({', '.join(arguments)})"
