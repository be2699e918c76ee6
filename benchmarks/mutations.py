"""Copies of a Relax module with one change each."""

import contextlib

import numpy as np
import tvm
from tvm import relax

from pytest_tvmir.ir import arrays, releases
from pytest_tvmir.ir.releases import Node, kind_of
from pytest_tvmir.ir.walking import op_name, walk

# Each op becomes the next in its row, which is one that a slip could well give.
NEIGHBOURS = [
    "add subtract multiply divide maximum minimum",
    "less less_equal equal not_equal greater greater_equal",
    "bitwise_and bitwise_or bitwise_xor",
    "logical_and logical_or logical_xor",
    "abs negative sign",
    "ceil floor round",
    "sin cos",
    "exp log sqrt rsqrt",
    "tanh erf atan sigmoid",
    "nn.relu nn.silu nn.gelu nn.gelu_tanh",
    "nn.softmax nn.log_softmax",
    "sum mean max min prod",
    "variance std",
    "argmax argmin",
    "cumsum cumprod",
    "tril triu",
    "nn.max_pool2d nn.avg_pool2d",
    "zeros ones",
    "zeros_like ones_like",
]
OTHER_OP = {
    name: row[(place + 1) % len(row)]
    for row in map(str.split, NEIGHBOURS)
    for place, name in enumerate(row)
}


def mutants(module, entry):
    """Each with a description. Those that TVM's type checks reject are left out."""
    for node in list(walk(module[entry])):
        if op_name(node) and not op_name(node).startswith(("tir.", "call_")):
            for description, call in _changes(node.obj, op_name(node)):
                with contextlib.suppress(Exception):
                    mutant = _with_call(module, entry, node.obj, call)
                    releases.check_well_formed(mutant)
                    yield f"{op_name(node)}: {description}", mutant


def _changes(call, name):
    args = list(call.args)
    if name in OTHER_OP:
        other = tvm.ir.Op.get(f"relax.{OTHER_OP[name]}")
        yield f"{OTHER_OP[name]} instead", relax.Call(other, args, call.attrs)
    if args[1:]:
        yield "swapped operands", relax.Call(call.op, [*args[:-2], args[-1], args[-2]], call.attrs)
    for place, arg in enumerate(args):
        if (other := _other_constant(arg)) is not None:
            changed = [*args[:place], other, *args[place + 1 :]]
            yield f"another constant as operand {place}", relax.Call(call.op, changed, call.attrs)
    fields = dict(Node(call.attrs).unread()) if call.attrs is not None else {}
    for field, value in fields.items():
        if (other := _other_value(value)) is not None:
            with contextlib.suppress(Exception):
                key = type(call.attrs).__tvm_ffi_type_info__.type_key
                attrs = tvm.ir.make_node(key, **{**fields, field: other})
                yield f"{field}={other}", relax.Call(call.op, args, attrs)


def _other_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 2 + 0.01 if isinstance(value, float) else value - 1 if value else 1
    if kind_of(value) in ("IntImm", "FloatImm"):
        return type(value)(releases.scalar_dtype(value), _other_value(value.value))
    if isinstance(value, releases.Array) and len(value) and _other_value(value[0]) is not None:
        return [_other_value(value[0]), *value[1:]]
    return None


def _other_constant(arg):
    if kind_of(arg) != "Constant":
        return _other_value(arg)
    array = arrays.host_view(Node(arg)["value"]).copy()
    last = array.flat[-1]
    array.flat[-1] = (
        ~last
        if array.dtype == bool
        else last - 1
        if "int" in array.dtype.name
        else last * 1.1 + 0.05
    )
    return relax.const(arrays.to_runtime(np.asarray(array), tvm.cpu()))


def _with_call(module, entry, old, new):
    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):
        def visit_call_(self, call):
            return self.visit_expr_post_order(new if call.same_as(old) else call)

    mutant = module.clone()
    mutant[entry] = Replacer(module).visit_expr(module[entry])
    return mutant
