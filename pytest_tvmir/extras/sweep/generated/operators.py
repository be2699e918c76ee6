"""How to call each operator of Relax on a given tensor, with random operands and attributes.

Each recipe takes the draft `d` and the first operand `x`, and returns the call.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import relax
from tvm.relax import op

from pytest_tvmir.extras.sweep.generated.drafts import Draft, Unfit, dtype_of, is_one, sizes, static
from pytest_tvmir.ir.releases import tir

Make = Callable[[Draft, Any], Any]

FLOATS = ("float32",) * 6 + ("float16", "float64")
_NUMBERS = (*FLOATS, "int32", "int32", "int64")
_ANY_RANK = (0, 1, 1, 2, 2, 2, 2, 3, 3, 4)
_SOME_AXES = (1, 2, 2, 2, 3, 3, 4)
_MATRICES = (2, 2, 3)


class Recipe(NamedTuple):
    make: Make
    ranks: Sequence[int] = _SOME_AXES
    dtypes: Sequence[str] = _NUMBERS
    """The first operand may have these. One that is listed twice is twice as likely."""


def recipe_for(name: str) -> Recipe:
    """Return an operator's recipe. One that is not in the table is taken to be elementwise."""
    if name in _RECIPES:
        return _RECIPES[name]
    function = _function_of(name)
    parameters = inspect.signature(function).parameters.values()
    dtypes = _ELEMENTWISE_DTYPES.get(name, FLOATS)
    if sum(each.default is each.empty for each in parameters) == 1:
        return Recipe(lambda d, x: function(x), _ANY_RANK, dtypes)
    return Recipe(lambda d, x: function(*d.either_way(x, d.beside(x))), _ANY_RANK, dtypes)


def _function_of(name: str) -> Any:
    try:
        return operator.attrgetter(name)(op)
    except AttributeError:
        raise Unfit from None


def _rank(x: Any) -> int:
    return len(sizes(x))


def _reduction(function: Any) -> Make:
    return lambda d, x: function(x, d.pick(None, d.axis(_rank(x)), d.axes(_rank(x))), d.chance(0.5))


def _along_an_axis(function: Any, *, or_none: bool = False) -> Make:
    return lambda d, x: function(x, axis=None if or_none and d.chance(0.2) else d.axis(_rank(x)))


def _scan(function: Any) -> Make:
    return lambda d, x: function(x, d.pick(None, d.axis(_rank(x))), exclusive=d.chance(0.3))


def _matmul(d: Draft, x: Any) -> Any:
    shape, dtype = sizes(x), dtype_of(x)
    is_left = d.chance(0.5)
    inner = shape[-1] if is_left or len(shape) == 1 else shape[-2]
    outer = d.pick(1, 2, 3, 4)
    matrix = [inner, outer] if is_left else [outer, inner]
    batch = d.pick([], [], [], [], shape[:-2], [2, *shape[:-2]], [1])
    other = d.weight([inner] if d.chance(0.12) else [*batch, *matrix], dtype)
    operands = (x, other) if is_left else (other, x)
    if dtype == "int8":  # Quantized models always accumulate in a wider type.
        return op.matmul(*operands, "int32")
    wider = {"float16": "float32", "int32": "int64"}.get(dtype, "float64")
    return op.matmul(*operands, wider if d.chance(0.15) else None)


def _permute_dims(d: Draft, x: Any) -> Any:
    rank = _rank(x)
    last_two = [*range(rank - 2), *reversed(range(max(rank - 2, 0), rank))]
    anyhow = [axis - rank if d.chance(0.2) else axis for axis in d.random.sample(range(rank), rank)]
    in_pairs = [*reversed(last_two[:-2]), *last_two[-2:]]
    return op.permute_dims(x, d.pick(None, None, last_two, last_two, in_pairs, anyhow))


def _reshape(d: Draft, x: Any) -> Any:
    shape = sizes(x)
    rest = math.prod(shape[1:])
    return op.reshape(x, d.pick(shape, shape[::-1], [-1], [1, *shape], [*shape[:1], rest]))


def _joined(function: Any) -> Make:
    def make(d: Draft, x: Any) -> Any:
        parts = [x, *(d.like(x) for _ in range(d.pick(1, 1, 1, 2)))]
        axis = d.axis(_rank(x))
        if function is not op.concat:
            return function(parts, axis)
        for length in d.pick([], [], [2], [1, 3]):
            shape = [length if n == axis % _rank(x) else size for n, size in enumerate(sizes(x))]
            parts.insert(d.pick(0, 1), d.weight(shape, dtype_of(x)))
        return function(parts, axis)

    return make


def _split(d: Draft, x: Any) -> Any:
    axis = d.axis(_rank(x))
    size = static(sizes(x)[axis])
    if size < 2:
        raise Unfit
    return op.split(x, d.pick(2, size, [1], sorted({1, size - 1})), axis)


def _take(d: Draft, x: Any) -> Any:
    axis = d.axis(_rank(x))
    shape = d.pick([2], [3], [3], [], [2, 2])
    mode = d.pick("fast", "fast", "fast", "wrap", "clip")
    indices = d.indices(shape, sizes(x)[axis])
    if mode != "fast":
        indices = d.constant(shape, "int64", -6, 6)
    return op.take(x, indices, None if _rank(x) == 1 and d.chance(0.5) else axis, mode)


def _strided_slice(d: Draft, x: Any) -> Any:
    begin, end, stride = d.pick((0, 1, 1), (0, 9, 2), (-1, 9, 1), (-1, -9, -1), (0, 2, 1))
    return op.strided_slice(x, [d.axis(_rank(x))], [begin], [end], [stride])


def _broadcast_to(d: Draft, x: Any) -> Any:
    shape = [3 if is_one(size) else size for size in sizes(x)]
    return op.broadcast_to(x, d.pick(shape, [2, *shape]))


def _collapsed(d: Draft, x: Any) -> list[Any]:
    return [1 if d.chance(0.4) else size for size in sizes(x)][d.pick(0, 0, 1) :]


def _squeeze(d: Draft, x: Any) -> Any:
    ones = [n for n, size in enumerate(sizes(x)) if is_one(size)]
    if not ones:
        return op.squeeze(x)
    return op.squeeze(x, d.pick(None, ones[:1], [n - _rank(x) for n in ones]))


def _where(d: Draft, x: Any) -> Any:
    condition = d.emit(op.greater(x, d.constant([], dtype_of(x))))
    return op.where(condition, *d.either_way(x, d.beside(x)))


def _layout_transform(d: Draft, x: Any) -> Any:
    rank = _rank(x)
    maps: list[Callable[..., Any]] = [
        lambda *axes: axes[::-1],
        lambda *axes: (*axes[1:], axes[0]),
        lambda *axes: (*axes[:-1], axes[-1] // 2, axes[-1] % 2),
    ]
    index_map = relax.op.manipulate.IndexMap.from_func(
        d.pick(*maps), ndim=rank, index_dtype="int64"
    )
    is_padded = len(index_map.final_indices) > rank and static(sizes(x)[-1]) % 2
    pad_value = None
    if is_padded:
        pad_value = d.pick(0.0, 1.0) if "float" in dtype_of(x) else d.pick(0, 1)
    return op.layout_transform(x, index_map, pad_value=pad_value)


def _layout(d: Draft, x: Any) -> tuple[str, int, list[int]]:
    """Choose a layout for a tensor, and return it with the channels and the spatial sizes."""
    spatial = "DHW"[2 - _rank(x) :]
    if d.chance(0.25):
        return f"N{spatial}C", static(sizes(x)[-1]), list(map(static, sizes(x)[1:-1]))
    return f"NC{spatial}", static(sizes(x)[1]), list(map(static, sizes(x)[2:]))


def _window(d: Draft, spatial: Sequence[int]) -> tuple[list[int], dict[str, Any]]:
    kernel = [min(size, d.pick(1, 2, 2, 3)) for size in spatial]
    dilation = [
        2 if 2 * k - 1 <= n and d.chance(0.3) else 1 for k, n in zip(kernel, spatial, strict=True)
    ]
    before = [d.pick(0, k // 2) for k in kernel]
    after = before if d.chance(0.7) else [d.pick(0, k // 2) for k in kernel]
    strides = [d.pick(1, 1, 2) for _ in spatial]
    return kernel, {"strides": strides, "padding": [*before, *after], "dilation": dilation}


def _convolution(function: Any, is_transposed: bool = False) -> Make:
    def make(d: Draft, x: Any) -> Any:
        layout, channels, spatial = _layout(d, x)
        kernel, attributes = _window(d, spatial)
        # The gradient of conv2d is documented for NCHW and OIHW alone.
        if d.is_differentiated and layout[1] != "C":
            raise Unfit
        groups = d.pick(1, 1, 1, channels)
        each = d.pick(1, 2, 3)
        order = "IO" if is_transposed else "OI"
        shape = [channels, each] if is_transposed else [groups * each, channels // groups]
        letters = "DHW"[-len(spatial) :]
        kernel_layout, shape = order + letters, [*shape, *kernel]
        if not d.is_differentiated and d.chance(0.2):
            kernel_layout, shape = letters + order[::-1], [*kernel, shape[1], shape[0]]
        if is_transposed:
            attributes["dilation"] = [d.pick(1, 2) for _ in spatial]
            attributes["output_padding"] = [d.pick(0, s - 1) for s in attributes["strides"]]
        layouts = {"data_layout": layout, "kernel_layout": kernel_layout}
        return function(x, d.weight(shape, dtype_of(x)), groups=groups, **layouts, **attributes)

    return make


def _pool_attributes(d: Draft, x: Any) -> dict[str, Any]:
    layout, _, spatial = _layout(d, x)
    kernel, attributes = _window(d, spatial)
    flags = {"ceil_mode": d.chance(0.3), "count_include_pad": d.chance(0.5)}
    return {"pool_size": kernel, "layout": layout, **flags, **attributes}


def _pool(function: Any) -> Make:
    return lambda d, x: function(x, **_pool_attributes(d, x))


def _adaptive_pool(function: Any) -> Make:
    def make(d: Draft, x: Any) -> Any:
        layout, _, spatial = _layout(d, x)
        return function(x, [d.pick(1, 2, 3) for _ in spatial], layout)

    return make


def _batch_norm(d: Draft, x: Any) -> Any:
    axis = d.pick(1, 1, 1, -1)
    dtype = dtype_of(x)
    shape = [sizes(x)[axis]]
    operands = [
        *(d.weight(shape, dtype) for _ in range(3)),
        d.weight(shape, dtype, is_positive=True),
    ]
    flags = {"center": d.chance(0.85), "scale": d.chance(0.85), "training": d.chance(0.25)}
    return op.nn.batch_norm(x, *operands, axis, epsilon=d.pick(1e-5, 0.25), **flags)


def _norm(function: Any, weights: int) -> Make:
    def make(d: Draft, x: Any) -> Any:
        axes = d.pick([-1], [-1], sorted(axis % _rank(x) for axis in d.axes(_rank(x))))
        operands = (d.weight([sizes(x)[n] for n in axes], dtype_of(x)) for _ in range(weights))
        return function(x, *operands, axes, epsilon=d.pick(1e-5, 0.25))

    return make


def _pad(d: Draft, x: Any) -> Any:
    mode = d.pick("constant", "constant", "reflect", "replicate", "circular")
    widths = []
    for size in sizes(x):
        before, after = d.pick(0, 1), d.pick(0, 1)
        widths += [before, after] if static(size) > 1 else [0, 0]
    return op.nn.pad(x, widths, mode, d.pick(0.0, 2.0))


def _nll_loss(d: Draft, x: Any) -> Any:
    shape = sizes(x)
    place = min(1, _rank(x) - 1)  # This is the axis of the classes.
    targets = d.indices(shape[:place] + shape[place + 1 :], shape[place])
    weights = d.pick(None, d.constant([shape[place]], dtype_of(x), 1))
    return op.nn.nll_loss(x, targets, weights, d.pick("mean", "sum", "none"), d.pick(-100, -100, 0))


def _attention(has_bias: bool) -> Make:
    def make(d: Draft, query: Any) -> Any:
        batch, length, heads, width = sizes(query)
        dtype = dtype_of(query)
        keys = static(length) + d.pick(0, 2)
        key, value = (d.weight([batch, keys, heads, size], dtype) for size in (width, 2))
        bias = d.weight([batch, heads, length, keys], dtype) if has_bias else None
        mask = d.pick(None, "TopLeft", "BottomRight")
        scale = tir.FloatImm("float32", 0.5)
        return op.nn.attention(query, key, value, bias, d.pick(None, scale), mask)

    return make


def _take_in_range(d: Draft, x: Any) -> Any:
    call = _take(d, x)
    if call.attrs.mode != "fast":
        raise Unfit
    return call


def _backward(forward: Make, function: Any, *attributes: str) -> Make:
    """Make a backward operator, which takes a gradient and the forward call's operands."""

    def make(d: Draft, x: Any) -> Any:
        call = forward(d, x)
        result = d.emit(call)
        d.bindings.pop()  # Only its type is needed.
        gradient = d.parameter(sizes(result), dtype_of(result))
        return function(gradient, *call.args, **{n: getattr(call.attrs, n) for n in attributes})

    return make


def _gather_elements(d: Draft, x: Any) -> Any:
    axis = d.axis(_rank(x))
    return op.gather_elements(x, d.indices(sizes(x), sizes(x)[axis]), axis)


def _prelu(d: Draft, x: Any) -> Any:
    axis = d.axis(_rank(x)) % _rank(x)
    return op.nn.prelu(x, d.weight([sizes(x)[axis]], dtype_of(x)), axis)


def _filled(function: Any) -> Make:
    return lambda d, x: op.add(x, d.emit(function(d, x)))


def _layer_recipes() -> dict[str, Recipe]:
    """Return the recipes of convolutions and pools, for each number of spatial axes."""
    makers: dict[str, Callable[[Any], Make]] = {
        "nn.conv{}d": _convolution,
        "nn.conv{}d_transpose": functools.partial(_convolution, is_transposed=True),
        "nn.max_pool{}d": _pool,
        "nn.avg_pool{}d": _pool,
        "nn.adaptive_avg_pool{}d": _adaptive_pool,
    }
    recipes = {}
    for axes in (1, 2, 3):
        for pattern, maker in makers.items():
            name = pattern.format(axes)
            recipes[name] = Recipe(maker(_function_of(name)), (axes + 2,), FLOATS)
    window = ("pool_size", "strides", "padding", "dilation", "ceil_mode", "count_include_pad")
    for pool in ("max_pool2d", "avg_pool2d"):
        name = f"grad.{pool}_backward"
        make = _backward(recipes[f"nn.{pool}"].make, _function_of(name), *window, "layout")
        recipes[name] = Recipe(make, (4,), FLOATS)
    return recipes


_OF_NUMBERS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "floor_mod", "mod"),
    *("maximum", "minimum", "negative", "abs", "sign", "square", "nn.relu"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("zeros_like", "ones_like", "flatten", "grad.no_grad"),
)
_OF_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
_OF_BOOLS = ("logical_and", "logical_or", "logical_xor", "logical_not")
# Any other elementwise operator gets floats.
_ELEMENTWISE_DTYPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(_OF_NUMBERS, _NUMBERS),
    **dict.fromkeys(_OF_BITS, ("int32", "int64", "uint8")),
    **dict.fromkeys(_OF_BOOLS, ("bool",)),
}

_RECIPES: dict[str, Recipe] = {
    **{name: Recipe(_reduction(_function_of(name))) for name in ("sum", "prod", "max", "min")},
    **{n: Recipe(_reduction(_function_of(n)), dtypes=FLOATS) for n in ("mean", "variance", "std")},
    **{n: Recipe(_along_an_axis(_function_of(n), or_none=True)) for n in ("argmax", "argmin")},
    **{name: Recipe(_scan(_function_of(name))) for name in ("cumsum", "cumprod")},
    **{name: Recipe(_joined(_function_of(name))) for name in ("concat", "stack")},
    "flip": Recipe(_along_an_axis(op.flip)),
    "matmul": Recipe(_matmul, dtypes=(*_NUMBERS, "int8", "int8")),
    "permute_dims": Recipe(_permute_dims),
    "reshape": Recipe(_reshape),
    "split": Recipe(_split),
    "take": Recipe(_take),
    "gather_elements": Recipe(_gather_elements),
    "strided_slice": Recipe(_strided_slice),
    "broadcast_to": Recipe(_broadcast_to, _ANY_RANK),
    "collapse_sum_to": Recipe(lambda d, x: op.collapse_sum_to(x, _collapsed(d, x))),
    "collapse_sum_like": Recipe(
        lambda d, x: op.collapse_sum_like(x, d.parameter(_collapsed(d, x), dtype_of(x)))
    ),
    "expand_dims": Recipe(lambda d, x: op.expand_dims(x, d.pick(d.axis(_rank(x) + 1), [0, -1]))),
    "squeeze": Recipe(_squeeze),
    "tile": Recipe(lambda d, x: op.tile(x, d.pick([2], [1, 2], [2, 1, 2]))),
    "repeat": Recipe(lambda d, x: op.repeat(x, 2, d.pick(None, d.axis(_rank(x))))),
    "tril": Recipe(lambda d, x: op.tril(x, d.pick(-1, 0, 1)), _MATRICES),
    "triu": Recipe(lambda d, x: op.triu(x, d.pick(-1, 0, 1)), _MATRICES),
    "eye_like": Recipe(lambda d, x: op.eye_like(x, d.pick(-1, 0, 1)), (2,)),
    "outer": Recipe(lambda d, x: op.outer(x, d.weight([3], dtype_of(x))), (1,)),
    "size": Recipe(lambda d, x: op.size(x)),
    "where": Recipe(_where),
    "clip": Recipe(lambda d, x: op.clip(x, d.pick(-1, 0), 1)),
    "astype": Recipe(lambda d, x: op.astype(x, d.pick("float32", "float64", "float64"))),
    "layout_transform": Recipe(_layout_transform),
    "zeros": Recipe(_filled(lambda d, x: op.zeros(sizes(x), dtype_of(x)))),
    "ones": Recipe(_filled(lambda d, x: op.ones(sizes(x), dtype_of(x)))),
    "full": Recipe(lambda d, x: op.full(d.shape(2), x, d.pick(None, "float64")), (0,)),
    "full_like": Recipe(lambda d, x: op.full_like(x, d.weight([], dtype_of(x)))),
    "nn.softmax": Recipe(_along_an_axis(op.nn.softmax), dtypes=FLOATS),
    "nn.log_softmax": Recipe(_along_an_axis(op.nn.log_softmax), dtypes=FLOATS),
    "nn.leakyrelu": Recipe(lambda d, x: op.nn.leakyrelu(x, d.pick(0.01, 2.0)), dtypes=FLOATS),
    "nn.softplus": Recipe(
        lambda d, x: op.nn.softplus(x, d.pick(1, 2), d.pick(1.0, 20.0)), dtypes=FLOATS
    ),
    "nn.prelu": Recipe(_prelu, dtypes=FLOATS),
    "nn.batch_flatten": Recipe(lambda d, x: op.nn.batch_flatten(x), (2, 3, 4)),
    "nn.batch_norm": Recipe(_batch_norm, (2, 3, 4, 4), FLOATS),
    "nn.layer_norm": Recipe(_norm(op.nn.layer_norm, 2), dtypes=FLOATS),
    "nn.rms_norm": Recipe(_norm(op.nn.rms_norm, 1), dtypes=FLOATS),
    "nn.pad": Recipe(_pad),
    "nn.nll_loss": Recipe(_nll_loss, dtypes=FLOATS),
    "nn.cross_entropy_with_logits": Recipe(
        lambda d, x: op.nn.cross_entropy_with_logits(x, d.like(x)), (1, 2, 3), FLOATS
    ),
    "nn.attention": Recipe(_attention(has_bias=False), (4,), FLOATS),
    "nn.attention_bias": Recipe(_attention(has_bias=True), (4,), FLOATS),
    "grad.take_backward": Recipe(
        _backward(_take_in_range, op.grad.take_backward, "axis"), dtypes=FLOATS
    ),
    "grad.nll_loss_backward": Recipe(
        _backward(_nll_loss, op.grad.nll_loss_backward, "reduction", "ignore_index"), dtypes=FLOATS
    ),
    **_layer_recipes(),
}
