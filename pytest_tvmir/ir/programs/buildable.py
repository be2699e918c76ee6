"""Make Relax that is sound, but that no build takes as it is, ready to run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import parameter_of
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of
from pytest_tvmir.ir.walking import op_name, walk
from pytest_tvmir.tensors.signatures import Parameter, leaves

_OFFLOADING = ("Codegen", "Composite")


def as_plain_relax(module: Any) -> Any:
    """Functions for another compiler run as their bodies, and calls lose their custom gradients."""
    nodes = list(_relax_nodes(module))
    functions = [node.obj for node in nodes if node.kind == "Function"]
    if any(op_name(node) == "call_tir_with_grad" for node in nodes):
        module = _without_custom_gradients(module)
    if len(functions) > sum(kind_of(f) == "Function" for f in module.functions.values()):
        module = relax.transform.LambdaLift()(module)
    for var, function in list(module.functions.items()):
        if attrs_dict(function.attrs).keys() & _OFFLOADING:
            for name in (*_OFFLOADING, "Primitive"):
                function = function.without_attr(name)
            module[var] = function
    return module


def _without_custom_gradients(module: Any) -> Any:
    @relax.expr_functor.mutator
    class Plain(relax.PyExprMutator):
        def visit_call_(self, call: Any) -> Any:
            call = self.visit_expr_post_order(call)
            if op_name(Node(call)) != "call_tir_with_grad":
                return call
            return relax.Call(
                tvm.ir.Op.get("relax.call_tir"), call.args, None, Node(call)["ty_args"]
            )

    for var, function in list(module.functions.items()):
        if kind_of(function) == "Function":
            module[var] = Plain(module).visit_expr(function)
    return module


def with_concrete_types(module: Any, entry: str, samples: Sequence[Sequence[Any]]) -> Any:
    """Give vague parameters the samples' types, if an operator could else not be legalized."""
    variables, symbols = module[entry].params, dict[tuple[int, ...], Any]()

    def size(lengths: tuple[int, ...]) -> Any:
        if len(set(lengths)) == 1:
            return lengths[0]
        return symbols.setdefault(lengths, releases.tir.Var(f"size{len(symbols)}", "int64"))

    def concrete(ty: Any, values: Sequence[Any]) -> Any:
        if kind_of(ty) == "TupleType":
            fields = (concrete(f, [v[n] for v in values]) for n, f in enumerate(ty.fields))
            return type(ty)(list(fields))
        declared = parameter_of("", ty)
        forms = {(str(getattr(v, "dtype", "")), getattr(v, "ndim", None)) for v in values}
        (dtype, rank), *others = forms
        if not _is_vague(declared) or others or rank is None:
            return ty
        if declared.sizes is not None and None not in declared.sizes:
            return releases.RelaxTensor(ty.shape, dtype)
        return releases.RelaxTensor(
            list(map(size, zip(*(v.shape for v in values), strict=True))), dtype
        )

    declared = [parameter_of("", Node(var)["ty"]) for var in variables]
    if not (samples and any(map(_is_vague, leaves(declared))) and _has_vague_operands(module)):
        return module
    module = relax.transform.InlinePrivateFunctions()(module)  # Their types are as vague.
    columns = zip(module[entry].params, zip(*samples, strict=True), strict=False)
    types = {identity(var): concrete(Node(var)["ty"], values) for var, values in columns}
    return releases.with_parameter_types(module, lambda var: types.get(identity(var)))


def guessed(function: Any, parameters: Sequence[Parameter]) -> list[Parameter]:
    """Types for made inputs: as the function casts or tests each, or else like its neighbours."""
    hints, dtype = dict[int, Parameter](), "float32"
    for node in walk(function.body):
        if node.kind == "Constant" and parameter_of("", node["ty"]).dtype != "bool":
            dtype = parameter_of("", node["ty"]).dtype or dtype
        elif node.kind == "MatchCast":
            hints[identity(node["value"])] = parameter_of("", node["ty"])
        elif node.kind == "If":
            hints[identity(node["cond"])] = Parameter("", "tensor", "bool", ())
    known = [p for p in leaves(parameters) if p.kind == "tensor" and p.sizes and p.dtype]
    usual = known[0] if known else Parameter("", "tensor", dtype, (None, None))

    def guess(parameter: Parameter, ty: Any, hint: Parameter | None = None) -> Parameter:
        if parameter.kind == "tuple":
            return replace(parameter, fields=tuple(map(guess, parameter.fields, ty.fields)))
        if parameter.kind == "other" and kind_of(ty) != "FuncType":
            parameter = replace(hint or Parameter("", "tensor"), name=parameter.name)
        if parameter.kind not in ("tensor", "shape"):
            return parameter
        options = [p for p in (parameter, hint, usual) if p]
        sizes = [p.sizes for p in options if p.sizes is not None]
        whole = (s for s in sizes if None not in s and len(s) == len(sizes[0]))
        own = next(p.dtype for p in options if p.dtype)
        is_buildable = parameter.sizes is not None and hint is None
        return replace(
            parameter, dtype=own, sizes=sizes[0] if is_buildable else next(whole, sizes[0])
        )

    pairs = zip(parameters, function.params, strict=False)
    return [guess(p, Node(var)["ty"], hints.get(identity(var))) for p, var in pairs]


def _is_vague(parameter: Parameter) -> bool:
    has_sizes = parameter.sizes is not None and None not in parameter.sizes
    return parameter.kind in ("tensor", "other") and not (parameter.dtype and has_sizes)


def _has_vague_operands(module: Any) -> bool:
    calls = (node for node in _relax_nodes(module) if op_name(node))
    operands = (a for call in calls if call["op"].get_attr("FLegalize") for a in call["args"])
    types = (parameter_of("", Node(operand)["ty"]) for operand in operands)
    return any(map(_is_vague, leaves(types)))


def _relax_nodes(module: Any) -> Iterator[Node]:
    return walk(
        [function for function in module.functions.values() if kind_of(function) == "Function"]
    )
