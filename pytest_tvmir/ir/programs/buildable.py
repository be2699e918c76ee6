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

_OFFLOADING = ("Codegen", "Composite")  # These attributes mark a function for another compiler.


def as_plain_relax(module: Any) -> Any:
    """Drop custom gradients, lift local functions, and make offloaded ones run as their bodies."""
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
            call_tir = tvm.ir.Op.get("relax.call_tir")
            return relax.Call(call_tir, call.args, None, Node(call)["ty_args"])

    for var, function in list(module.functions.items()):
        if kind_of(function) == "Function":
            module[var] = Plain(module).visit_expr(function)
    return module


def with_concrete_types(module: Any, entry: str, samples: Sequence[Sequence[Any]]) -> Any:
    """Give vague parameters the samples' types, if an operator could else not be legalized."""
    symbols: dict[tuple[int, ...], Any] = {}

    def size(lengths: tuple[int, ...]) -> Any:
        """Return a number, or a symbol that axes share if they are alike in every sample."""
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
        axes = zip(*(value.shape for value in values), strict=True)
        return releases.RelaxTensor(list(map(size, axes)), dtype)

    declared = [parameter_of("", Node(var)["ty"]) for var in module[entry].params]
    if not (samples and any(map(_is_vague, leaves(declared))) and _has_vague_operands(module)):
        return module
    module = relax.transform.InlinePrivateFunctions()(module)  # Their types are as vague.
    columns = zip(module[entry].params, zip(*samples, strict=True), strict=False)
    types = {identity(var): concrete(Node(var)["ty"], values) for var, values in columns}
    return releases.with_parameter_types(module, lambda var: types.get(identity(var)))


def guessed(function: Any, parameters: Sequence[Parameter]) -> list[Parameter]:
    """Fill in vague types: as the function casts or tests each input, or else like the others."""
    hints: dict[int, Parameter] = {}
    dtype = "float32"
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
        parameter = replace(parameter, dtype=next(p.dtype for p in options if p.dtype))
        if parameter.sizes is not None and hint is None:
            return parameter
        shapes = [p.sizes for p in options if p.sizes is not None]
        complete = (s for s in shapes if None not in s and len(s) == len(shapes[0]))
        return replace(parameter, sizes=next(complete, shapes[0]))

    pairs = zip(parameters, function.params, strict=False)
    return [guess(p, Node(var)["ty"], hints.get(identity(var))) for p, var in pairs]


def _is_vague(parameter: Parameter) -> bool:
    has_sizes = parameter.sizes is not None and None not in parameter.sizes
    return parameter.kind in ("tensor", "other") and not (parameter.dtype and has_sizes)


def _has_vague_operands(module: Any) -> bool:
    types = []
    for node in _relax_nodes(module):
        if op_name(node) and node["op"].get_attr("FLegalize"):
            types += [parameter_of("", Node(operand)["ty"]) for operand in node["args"]]
    return any(map(_is_vague, leaves(types)))


def _relax_nodes(module: Any) -> Iterator[Node]:
    return walk([f for f in module.functions.values() if kind_of(f) == "Function"])
