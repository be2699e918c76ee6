"""Copies of a module with one change each, to its Relax or to its TIR."""

import contextlib
import re

import numpy as np
import tvm
from tvm import relax

from pytest_tvmir.ir import arrays, releases, scripts
from pytest_tvmir.ir.contents import Contents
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
NARROWER = {"float64": "float32", "float32": "float16", "int64": "int32", "int32": "int16"}
STORE = r"(?m)^( +\w+\[.*\] = )"
FIRST_EXTENT = r"(in (?:range|T\.grid)\()([^,:]+?)(,|\):)"
# Each has a kind, a pattern in TVMScript, and what takes the place of one match.
TIR_EDITS = [
    ("operator", STORE + r"(.*\]) \+ ", r"\1\2 - "),
    ("operator", STORE + r"(.*\]) \* ", r"\1\2 + "),
    ("operator", r"T\.max\(", "T.min("),
    ("size", FIRST_EXTENT, r"\1T.min(\2, 48)\3"),
    ("size", FIRST_EXTENT, r"\1T.if_then_else(\2 % 16 == 0, \2 - 1, \2)\3"),
    ("size", FIRST_EXTENT, r"\1T.if_then_else(\2 == 1, 0, \2)\3"),
    ("width", STORE + r"(.*)$", r'\1T.Cast("{wide}", T.Cast("{narrow}", \2))'),
    ("rounding", r"T\.(round|nearbyint)\(", "T.floor(0.5 + "),
    ("rounding", r"T\.(round|nearbyint)\(", "T.trunc("),
    ("zero point", STORE + r"(.*\) [-+] )(\d+)", r"\1\2(\3 + 1)"),
    (
        "parallel loop",
        r'(?m)^( +)for (\w+), (\w+) in T\.grid\((.*), (.*)\):(?=\n.*\n.*remap\("SR")',
        r"\1for \2 in range(\4):\n\1  for \3 in T.parallel(\5):",
    ),
]


# These change the function in ways that a comparison on finite inputs need not show.
SURE_KINDS = {"TIR parallel loop", "Relax precision", "Relax nonfinite", "Relax effect"}
DOUBLE_IN_PLACE = """
@T.prim_func(private=True, s_tir=True)
def double(A: T.Buffer(({size},), "float32")):
    for i in range({size}):
        A[i] = A[i] * T.float32(2)
"""


def mutants(module, entry):
    """Yield each with its kind and a description. Those that TVM rejects are left out."""
    yield from _of_relax(module, entry) if kind_of(module[entry]) == "Function" else ()
    if any(kind_of(function) == "PrimFunc" for function in module.functions.values()):
        yield from _of_tir(module)


def _of_tir(module):
    text, constants = scripts.script_of(module)
    dtypes = sorted(Contents(module).dtypes & NARROWER.keys())
    for kind, pattern, template in TIR_EDITS:
        edits = dict.fromkeys(template.format(wide=d, narrow=NARROWER[d]) for d in dtypes)
        for match, edit in ((m, e) for m in re.finditer(pattern, text) for e in edits):
            with contextlib.suppress(Exception):
                new = match.expand(edit)
                edited = text[: match.start()] + new + text[match.end() :]
                yield f"TIR {kind}", " ".join(new.split()), scripts.parsed(edited, constants)


def _of_relax(module, entry):
    for node in list(walk(module[entry])):
        if (name := op_name(node)) and not name.startswith(("tir.", "call_")):
            args = node.obj.args
            if name == "add" and all(module[entry].params[0].same_as(arg) for arg in args):
                with contextlib.suppress(Exception):
                    yield (
                        "Relax effect",
                        "add: in place",
                        _doubling_in_place(module, entry, node.obj),
                    )
            slips = (("operator", *change) for change in _changes(node.obj, name))
            others = (*_changes_of_result(node.obj, name), *_hidden_faults(node.obj, name))
            for kind, description, call in (*slips, *others):
                with contextlib.suppress(Exception):
                    mutant = _with_call(module, entry, node.obj, call)
                    releases.check_well_formed(mutant)
                    yield f"Relax {kind}", f"{name}: {description}", mutant


def _hidden_faults(call, name):
    """Yield changes that leave the results right for ordinary values."""
    op, (x, *others) = relax.op, list(call.args) or [None]
    ty = Node(x)["ty"] if x is not None else None
    if kind_of(ty) != "TensorType":
        return
    dtype = releases.dtype_name(ty.dtype)
    if name == "clip":
        yield "threshold", "no upper bound", op.clip(x, others[0], float("inf"))
        yield "threshold", "no lower bound", op.clip(x, -float("inf"), others[1])
    if name in ("maximum", "minimum") and kind_of(others[0]) == "Constant":
        yield "threshold", "no bound", op.add(x, op.zeros_like(x))
    if name in ("less", "greater", "less_equal", "greater_equal"):
        other = name.removesuffix("_equal") if "equal" in name else f"{name}_equal"
        yield "threshold", f"{other} instead", getattr(op, other)(x, *others)
    if name == "nn.softmax":
        naive = op.exp(x) / op.sum(op.exp(x), call.attrs.axis, keepdims=True)
        yield "stability", "no maximum is subtracted", naive
    if name == "tanh":
        yield "stability", "by its definition", op.sinh(x) / op.cosh(x)
    if name == "variance":
        axes, keeps = call.attrs.axis, call.attrs.keepdims
        mean = op.mean(x, axes, keeps)
        yield "stability", "in one pass", op.mean(x * x, axes, keeps) - mean * mean
    if name in ("isnan", "isinf"):
        yield "nonfinite", "never", op.less(x, x)
    if name == "multiply" and dtype == "float64" and kind_of(others[0]) == "Constant":
        rounded = op.astype(op.astype(others[0], "float32"), dtype)
        yield "precision", "the constant is rounded to float32", x * rounded
    if name == "take" and kind_of(others[0]) != "Constant" and kind_of(ty.shape) == "ShapeExpr":
        length = ty.shape.values[int(call.attrs.axis or 0)]
        if kind_of(length) == "IntImm":
            index = op.clip(others[0], 0, int(length) - 2)
            yield "index", "the last row is never read", op.take(x, index, call.attrs.axis)


def _doubling_in_place(module, entry, call):
    """The result is right, and the caller's input has changed."""
    x, ty = call.args[0], Node(call.args[0])["ty"]
    (size,) = map(int, ty.shape.values)
    builder = relax.BlockBuilder(module.clone())
    name = builder.add_func(tvm.script.from_source(DOUBLE_IN_PLACE.format(size=size)), "double")
    return _with_call(builder.get(), entry, call, relax.op.call_tir_inplace(name, (x,), [0], [ty]))


def _changes_of_result(call, name):
    op, ty, args = relax.op, Node(call)["ty"], list(call.args)
    if kind_of(ty) != "TensorType" or kind_of(ty.shape) != "ShapeExpr":
        return
    same, dtype = relax.Call(call.op, args, call.attrs), releases.dtype_name(ty.dtype)
    if narrow := NARROWER.get(dtype):
        yield "width", f"through {narrow}", op.astype(op.astype(same, narrow), dtype)
    for axis, size in enumerate(ty.shape.values):
        if kind_of(size) != "IntImm":
            ends = {
                "only the first 48": releases.tir.min(size, 48),
                "no last one at multiples of 16": size - 1 + releases.tir.min(size % 16, 1),
            }
            shape = [size if n == axis else 1 for n in range(ty.ndim)]
            for description, end in ends.items():
                is_kept = op.arange(size, dtype="int64") < op.reshape(op.arange(end, end + 1), [1])
                yield (
                    "size",
                    description,
                    op.where(op.reshape(is_kept, shape), same, op.zeros_like(same)),
                )
    if name == "round":
        yield "rounding", "halves go up", op.floor(args[0] + relax.const(0.5, dtype))
    if name == "quantize":
        lower = args[0] - args[1] * relax.const(0.5)
        yield "rounding", "cut off", relax.Call(call.op, [lower, *args[1:]], call.attrs)
    if name in ("quantize", "dequantize") and (zero := _other_constant(args[2])) is not None:
        yield "zero point", "one less", relax.Call(call.op, [*args[:2], zero], call.attrs)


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
