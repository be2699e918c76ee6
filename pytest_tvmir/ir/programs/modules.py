"""From any piece of IR to the Program of its dialect."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.errors import SourceError
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.effects import INITIALIZER, EffectsProgram
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.programs.tir import TirProgram
from pytest_tvmir.ir.releases import attrs_dict, kind_of

Fill = Callable[[Any], list[Any]]
"""Gives values for the named parameters from `export_tvm`, of which some are unset."""


def is_ir(model: Any) -> bool:
    """Say whether a model is IR, or the (module, weights) of `export_tvm` or a Relay importer."""
    if isinstance(model, tuple) and model:
        return isinstance(model[0], tvm.IRModule)
    return releases.is_node(model) or hasattr(model, "astuple")


def classes_that_compare() -> set[Any]:
    """Find the classes that define `==` for a module, a function or an expression."""
    pending: list[Any] = [tvm.IRModule, tvm.ir.BaseFunc, relax.Expr]
    found = set(pending)
    while pending:
        kind = pending.pop()
        found.update(base for base in kind.__mro__ if inspect.isfunction(vars(base).get("__eq__")))
        pending += kind.__subclasses__()
    return found


def program_for(
    ir: Any, input_count: int = 0, function: str | None = None, fill: Fill | None = None
) -> Program:
    """Make the Program for some IR. It supplies the IR's weights, unless the inputs cover them."""
    program = ir if isinstance(ir, Program) else _program(ir, input_count, function, fill)
    program.entry = function or program.entry
    return program


def relax_program(module: Any, function: str | None, weights: Sequence[Any] = ()) -> Program:
    """Make a Program that passes `weights` as its function takes them: singly, packed or not."""
    has_effects = INITIALIZER in releases.functions_of(module)
    kind = EffectsProgram if has_effects and function != INITIALIZER else RelaxProgram
    if weights:
        entry = module[program_for(kind(module), function=function).entry_name()]
        if "packed_params" in map(releases.name_of, entry.params):
            weights = [tuple(weights)]
        elif int(attrs_dict(entry.attrs).get("num_input", -1)) == len(entry.params):
            weights = ()
    return program_for(kind(module, weights), function=function)


def _program(ir: Any, input_count: int, function: str | None, fill: Fill | None) -> Program:
    if isinstance(ir, tuple) and len(ir) > 1:
        module, weights = ir[:2]
    else:
        module, weights = _as_module(ir), ()
    kinds = {name: kind_of(f) for name, f in releases.functions_of(module).items()}
    if "relay.Function" in kinds.values():
        from pytest_tvmir.ir.programs.relay import RelayProgram

        return RelayProgram(module, weights if isinstance(weights, Mapping) else None)
    if "Function" not in kinds.values() or kinds.get(function or "") == "PrimFunc":
        return TirProgram(module)
    bare = relax_program(module, function)
    if isinstance(bare, EffectsProgram) and bare.has_entry() and bare.effects():
        every = len(module[bare.entry_name()].params)
        if input_count == every:  # The test passes the effects itself, and gets them back.
            return RelaxProgram(module)
    if isinstance(weights, Mapping):  # As relax.frontend.detach_params gives them.
        values = list(weights.get(bare.entry_name(), ()))
    else:
        values = [parameter.data for _, parameter in weights]
    if not values or (bare.has_entry() and input_count == len(bare.parameters())):
        return bare
    if any(value is None for value in values):
        if fill is None:
            return bare
        values = fill(weights)
    return relax_program(module, function, values)


def _as_module(ir: Any) -> Any:
    if isinstance(ir, tuple):
        ir = ir[0]
    elif hasattr(ir, "astuple"):  # Relay wraps the result of an operator with several outputs.
        ir = ir.astuple()
    kind = kind_of(ir) or type(ir).__name__
    if isinstance(ir, tvm.IRModule):
        return ir
    if kind in ("Function", "PrimFunc"):
        return tvm.IRModule({str(attrs_dict(ir.attrs).get("global_symbol", "main")): ir})
    if kind.startswith("relay.") and isinstance(ir, relax.Expr):  # The two share a base class.
        return tvm.IRModule.from_expr(ir)
    if not isinstance(ir, relax.Expr):
        raise SourceError(f"cannot check a {kind}; pass an IRModule, a function or an expression")
    builder = relax.BlockBuilder()
    with builder.function("main", list(relax.analysis.free_vars(ir))):
        builder.emit_func_output(ir)
    return builder.get()
