"""Small valid Relax modules, built around one operator or an ordered pair of them."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum
from typing import Any

import tvm
from tvm import relax

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.extras.sweep.generated.drafts import Draft, Unfit, dtype_of, module_of, sizes
from pytest_tvmir.extras.sweep.generated.operators import FLOATS, recipe_for
from pytest_tvmir.ir.releases import Node, name_of, tir

# Passes treat the operators of a kind alike. Those that most patterns have are kinds of their own.
KINDS = {
    **{name: [name] for name in ("add", "multiply", "matmul", "permute_dims", "reshape", "concat")},
    **{
        name: [name] for name in ("split", "take", "layout_transform", "nn.conv2d", "nn.batch_norm")
    },
    "unary": ["exp", "tanh", "erf", "nn.relu", "nn.silu", "nn.gelu", "negative", "astype", "clip"],
    "binary": ["subtract", "divide", "maximum", "where"],
    "reduction": ["sum", "mean", "max", "variance"],
    "norm": ["nn.softmax", "nn.log_softmax", "nn.layer_norm", "nn.rms_norm"],
    "pool": ["nn.max_pool2d", "nn.avg_pool2d", "nn.adaptive_avg_pool2d"],
    "view": ["expand_dims", "squeeze", "flatten", "broadcast_to", "strided_slice"],
    "copy": ["nn.pad", "tile", "repeat", "flip", "stack", "tril"],
}
_ATTEMPTS = 12  # More attempts find more programs, and waste time on pairs that never fit.
_MOST_ELEMENTS = 600  # This limits each result, so that a program is quick to run.


class Feature(Enum):
    """What a program may have beside its operators.

    The values say how often. They must all differ, since an Enum takes equal values for one member.
    """

    SYMBOLIC_SIZE = 0.2
    SECOND_OUTPUT = 0.16
    THIRD_OPERATOR = 0.15
    DEAD_CODE = 0.08
    ALIAS = 0.07
    WEIGHTS = 0.12
    CONSTANT_INPUT = 0.06
    NO_DATAFLOW = 0.05
    SUBROUTINE = 0.04
    LOCAL_FUNCTION = 0.02


def label_of(kinds: Sequence[str], number: int) -> str:
    return f"{' then '.join(kinds)} {number}"


def features_of(label: str) -> frozenset[Feature]:
    draws = random.Random(f"features of {label}")
    chosen = {feature for feature in Feature if draws.random() < feature.value}
    if " then " not in label:  # It is the program of one operator.
        chosen &= {Feature.SYMBOLIC_SIZE}
    return frozenset(chosen)


def case_of(label: str, passes: Any, features: frozenset[Feature] | None = None) -> Case | None:
    if features is None:
        features = features_of(label)
    module = program(label, features)
    if module is None:
        return None

    def simpler() -> Iterator[Case | None]:
        for feature in sorted(features, key=lambda each: each.name):
            yield case_of(label, passes, features - {feature})

    return Case(module, passes=passes, call=label, simpler=simpler)


@functools.lru_cache(maxsize=2**13)
def program(label: str, features: frozenset[Feature]) -> Any:
    """Return the module that a label names, or None if no attempt gives a valid one."""
    kinds = label.rpartition(" ")[0].split(" then ")
    return first_valid(label, lambda seed: _module(seed, kinds, features))


def first_valid(label: str, make: Callable[[str], Any]) -> Any:
    for attempt in range(_ATTEMPTS):
        with Attempt():
            return make(f"{label} {attempt}")
    return None


def first_operand(draft: Draft, name: str, features: Collection[Feature] = ()) -> Any:
    recipe = recipe_for(name)
    shape = draft.shape(draft.pick(*recipe.ranks))
    dtypes = recipe.dtypes
    if draft.is_differentiated:  # Rounding in float16 would hide most faults of a gradient.
        dtypes = [dtype for dtype in FLOATS if dtype != "float16"]
    dtype = draft.pick(*dtypes)
    if Feature.SYMBOLIC_SIZE in features and shape:
        shape[0] = tir.Var("n", "int64")
    elif Feature.CONSTANT_INPUT in features:
        draft.parameter([1], dtype)
        return draft.constant(shape, dtype)
    return draft.parameter(shape, dtype)


def _applied(draft: Draft, name: str, operand: Any) -> Any:
    recipe = recipe_for(name)
    if len(sizes(operand)) not in recipe.ranks or dtype_of(operand) not in recipe.dtypes:
        raise Unfit
    value = draft.apply(recipe.make, operand)
    count = math.prod(size for size in sizes(value) if isinstance(size, int))
    if not 0 < count <= _MOST_ELEMENTS:
        raise Unfit
    return value


def _module(seed: str, kinds: Sequence[str], features: Collection[Feature]) -> Any:
    draft = Draft(seed, is_dataflow=Feature.NO_DATAFLOW not in features)
    names = [draft.pick(*KINDS.get(kind, [kind])) for kind in kinds]
    # The operator that takes the fewest ranks decides the first operand.
    strictest = min(names, key=lambda name: len(set(recipe_for(name).ranks)))
    values = [first_operand(draft, strictest, features)]
    for name in names:
        values.append(_applied(draft, name, values[-1]))
    binds_the_call = draft.chance(0.5)
    if Feature.THIRD_OPERATOR in features:
        name = draft.pick(*KINDS[draft.pick("add", "unary", "matmul", "reshape", "reduction")])
        values.append(_applied(draft, name, values[-1]))
    if Feature.DEAD_CODE in features:
        draft.emit(relax.op.negative(values[1]))
    if Feature.ALIAS in features:
        values.append(draft.emit(values[-1]))
    outputs = [values[-1], values[1]] if Feature.SECOND_OUTPUT in features else values[-1:]
    function = draft.function(outputs, binds_the_call)
    if Feature.SYMBOLIC_SIZE not in features:
        if Feature.SUBROUTINE in features:
            return _as_a_subroutine(function)
        if Feature.LOCAL_FUNCTION in features:
            return _as_a_local_function(function)
    if Feature.WEIGHTS in features:
        function = function.with_attr("num_input", 1)
    return module_of(function)


def _fresh(variables: Sequence[Any]) -> list[Any]:
    return [relax.Var(name_of(each), Node(each)["ty"]) for each in variables]


def _as_a_subroutine(function: Any) -> Any:
    """Call the function through another, which has a tuple, and an unused parameter and result."""
    builder = relax.BlockBuilder()
    packed = relax.Var("packed", Node(builder.normalize(relax.Tuple(function.params)))["ty"])
    with builder.function("outer", [packed, *_fresh([function.params[0]])], private=True):
        inner = builder.add_func(function, "inner")
        items = [builder.emit(relax.TupleGetItem(packed, n)) for n in range(len(function.params))]
        outer = builder.emit_func_output(relax.Tuple([builder.emit(inner(*items)), items[0]]))
    inputs = _fresh(function.params)
    with builder.function("main", inputs):
        results = builder.emit(outer(relax.Tuple(inputs), inputs[0]))
        builder.emit_func_output(builder.emit(relax.TupleGetItem(results, 0)))
    return builder.get()


def _as_a_local_function(function: Any) -> tvm.IRModule:
    """Nest the function in main. It takes the first input, and captures the others."""
    builder = relax.BlockBuilder()
    first, *captured = function.params
    inputs = [*_fresh([first]), *captured]
    with builder.function("main", inputs):
        inner = builder.emit(relax.Function([first], function.body, Node(function)["ret_ty"]))
        builder.emit_func_output(builder.emit(relax.Call(inner, inputs[:1])))
    return builder.get()
