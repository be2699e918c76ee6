"""What the layers of a network mean, and their backward operators, in numpy.

Each function takes the call's attributes and its operands, as those of `operators` do. It raises
where Relax leaves the result open.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_SPATIAL = "DHW"


def _transposed(x: Any, layout: str, wanted: str) -> Any:
    return x.transpose([str(layout).index(axis) for axis in str(wanted)])


def _standard_layout(x: Any, leading: str = "NC") -> str:
    return leading + _SPATIAL[2 - x.ndim :]


def _windows(x: Any, sizes: Sequence[int], attrs: Any, fill: Any, beyond: Any = None) -> Any:
    """Return the sliding windows of `x`, with the axes N, C, their places and their elements.

    `fill` is the value of the padding, and `beyond` that of what `ceil_mode` adds to it.
    """
    rank = x.ndim - 2
    padding = list(map(int, attrs.padding))
    strides = list(map(int, attrs.strides))
    dilation = list(map(int, attrs.dilation))
    spans = [(int(size) - 1) * step + 1 for size, step in zip(sizes, dilation, strict=True)]
    pads = [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)]
    padded = np.pad(x, pads, constant_values=fill)
    if getattr(attrs, "ceil_mode", False):
        more = [(0, 0), (0, 0)]
        for axis, span, stride in zip(range(2, x.ndim), spans, strides, strict=True):
            extra = (span - padded.shape[axis]) % stride
            starts_inside = padded.shape[axis] + extra - span < x.shape[axis] + pads[axis][0]
            more.append((0, extra if starts_inside else 0))
        padded = np.pad(padded, more, constant_values=fill if beyond is None else beyond)
    windows: Any = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    return windows[(..., *(slice(None, None, step) for step in (*strides, *dilation)))]


def _flat_windows(x: Any, attrs: Any, fill: Any, beyond: Any = None) -> Any:
    windows = _windows(x, attrs.pool_size, attrs, fill, beyond)
    return windows.reshape(*windows.shape[: x.ndim], -1)


def _convolution(attrs: Any, x: Any, weight: Any) -> Any:
    x = _transposed(x, attrs.data_layout, _standard_layout(x))
    weight = _transposed(weight, attrs.kernel_layout, _standard_layout(weight, "OI"))
    windows = _windows(x, weight.shape[2:], attrs, 0)
    summed = [1, *range(2 - x.ndim, 0)]  # These are the channels and a window's elements.
    groups = zip(np.split(windows, attrs.groups, 1), np.split(weight, attrs.groups), strict=True)
    result = np.concatenate([np.tensordot(a, b, (summed, summed)) for a, b in groups], -1)
    return _transposed(np.moveaxis(result, -1, 1), _standard_layout(x), attrs.out_layout)


def _transposed_convolution(attrs: Any, x: Any, weight: Any) -> Any:
    x = _transposed(x, attrs.data_layout, _standard_layout(x))
    weight = _transposed(weight, attrs.kernel_layout, _standard_layout(weight, "IO"))
    rank = x.ndim - 2
    padding = list(map(int, attrs.padding))
    spans = [
        (n - 1) * int(stride) + 1 for n, stride in zip(x.shape[2:], attrs.strides, strict=True)
    ]
    parts = zip(spans, weight.shape[2:], attrs.dilation, attrs.output_padding, strict=True)
    sizes = [span + (size - 1) * int(step) + int(extra) for span, size, step, extra in parts]
    result: Any = np.zeros((len(x), weight.shape[1] * attrs.groups, *sizes))
    for place in np.ndindex(weight.shape[2:]):
        kernels = np.split(weight[(..., *place)], attrs.groups)
        groups = zip(np.split(x, attrs.groups, 1), kernels, strict=True)
        product = np.concatenate([np.einsum("ni...,io->no...", a, b) for a, b in groups], 1)
        starts = [index * int(step) for index, step in zip(place, attrs.dilation, strict=True)]
        axes = zip(starts, spans, attrs.strides, strict=True)
        result[(..., *(slice(at, at + span, int(step)) for at, span, step in axes))] += product
    kept = (slice(padding[n], sizes[n] - padding[rank + n]) for n in range(rank))
    return _transposed(result[(..., *kept)], _standard_layout(x), attrs.out_layout)


def _in_standard_layout(pool: Callable[..., Any]) -> Callable[..., Any]:
    def operator(attrs: Any, *operands: Any) -> Any:
        standard = _standard_layout(operands[0])
        if attrs.out_layout != attrs.layout and len(operands) > 1:
            raise ValueError("Relax does not say in which layout the gradient comes")
        result = pool(attrs, *(_transposed(x, attrs.layout, standard) for x in operands))
        return _transposed(result, standard, attrs.out_layout)

    return operator


def _divisors(attrs: Any, x: Any) -> Any:
    """Count the elements over which each window of an average pool takes its mean."""
    counts = _flat_windows(np.ones(x.shape), attrs, int(attrs.count_include_pad), 0).sum(-1)
    if not counts.all():
        raise ValueError("a window lies wholly in the padding")
    return counts


def _max_pool(attrs: Any, x: Any) -> Any:
    if np.isnan(x).any() or not _flat_windows(np.ones(x.shape), attrs, 0).any(-1).all():
        raise ValueError("the maximum of a NaN, or of nothing, is open")
    return _flat_windows(x, attrs, x.min()).max(-1)


def _average_pool(attrs: Any, x: Any) -> Any:
    return _flat_windows(x, attrs, 0).sum(-1) / _divisors(attrs, x)


def _adaptive_average_pool(attrs: Any, x: Any) -> Any:
    for axis, count in enumerate(map(int, attrs.output_size or x.shape[2:]), 2):
        size = x.shape[axis]
        spans = (range(n * size // count, math.ceil((n + 1) * size / count)) for n in range(count))
        x = np.stack([x.take(span, axis).mean(axis) for span in spans], axis)
    return x


def _spread_over_windows(attrs: Any, x: Any, shares: Any) -> Any:
    places = _flat_windows(np.arange(x.size).reshape(x.shape), attrs, x.size)
    gradient = np.zeros(x.size + 1)  # The last element stands for the padding.
    np.add.at(gradient, places, np.broadcast_to(shares, places.shape))
    return gradient[:-1].reshape(x.shape)


def _average_pool_backward(attrs: Any, gradient: Any, x: Any) -> Any:
    return _spread_over_windows(attrs, x, (gradient / _divisors(attrs, x))[..., None])


def _max_pool_backward(attrs: Any, gradient: Any, x: Any) -> Any:
    is_greatest = _flat_windows(x, attrs, -np.inf) == _max_pool(attrs, x)[..., None]
    if (is_greatest.sum(-1) != 1).any():
        raise ValueError("either of two equal elements may get the gradient")
    return _spread_over_windows(attrs, x, np.where(is_greatest, gradient[..., None], 0))


def _class_axis(predictions: Any) -> int:
    return min(1, predictions.ndim - 1)


def _class_weights(attrs: Any, predictions: Any, targets: Any, weights: Any) -> Any:
    """Return each prediction's share in the loss."""
    classes = predictions.shape[_class_axis(predictions)]
    is_counted = targets != attrs.ignore_index
    if np.any(is_counted & ((targets < 0) | (targets >= classes))):
        raise ValueError("a target is no class")
    is_target = targets[..., None] == np.arange(classes)
    shares = (is_target & is_counted[..., None]).astype("float64")
    if weights is not None:
        shares = shares * weights
    if attrs.reduction == "mean":
        if not shares.sum():
            raise ValueError("the mean of nothing is open")
        shares = shares / shares.sum()
    return np.moveaxis(shares, -1, _class_axis(predictions))


def _nll_loss(attrs: Any, predictions: Any, targets: Any, weights: Any = None) -> Any:
    shares = _class_weights(attrs, predictions, targets, weights)
    losses = np.where(shares != 0, -predictions * shares, 0).sum(_class_axis(predictions))
    return losses if attrs.reduction == "none" else losses.sum()


def _nll_loss_backward(attrs: Any, gradient: Any, x: Any, targets: Any, weights: Any = None) -> Any:
    if attrs.reduction == "none":
        gradient = np.expand_dims(gradient, _class_axis(x))
    return -gradient * _class_weights(attrs, x, targets, weights)


def _take_backward(attrs: Any, gradient: Any, x: Any, indices: Any) -> Any:
    axis = None if attrs.axis is None else int(attrs.axis)
    result = np.zeros(x.size)
    np.add.at(result, np.arange(x.size).reshape(x.shape).take(indices, axis), gradient)
    return result.reshape(x.shape)


def _cross_entropy(attrs: Any, predictions: Any, labels: Any) -> Any:
    return -(predictions * labels).sum() / (len(predictions) if predictions.ndim > 1 else 1)


def _attention(attrs: Any, query: Any, key: Any, value: Any, bias: Any = 0) -> Any:
    if attrs.window_size is not None or query.shape[2] != key.shape[2]:
        raise ValueError("this form is not known")
    scale = query.shape[-1] ** -0.5 if attrs.scale is None else attrs.scale.value
    scores = np.einsum("bqnh,bknh->bnqk", query, key) * scale + bias
    if attrs.causal_mask is not None:
        queries, keys = scores.shape[2:]
        offset = {"TopLeft": 0, "BottomRight": keys - queries}[str(attrs.causal_mask)]
        if offset < 0:
            raise ValueError("a query sees no key")
        scores = np.where(np.tri(queries, keys, offset, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bnqk,bknh->bqnh", weights / weights.sum(-1, keepdims=True), value)


def _on_axis(values: Any, axis: int, x: Any) -> Any:
    return values.reshape([-1 if n == axis % x.ndim else 1 for n in range(x.ndim)])


def _batch_norm(attrs: Any, x: Any, gamma: Any, beta: Any, mean: Any, variance: Any) -> Any:
    axis = int(attrs.axis) % x.ndim
    running = mean, variance
    if attrs.training:
        others = tuple(n for n in range(x.ndim) if n != axis)
        mean, variance = x.mean(others), x.var(others)
        pairs = zip(running, (mean, variance), strict=True)
        running = tuple(old + attrs.momentum * (new - old) for old, new in pairs)
    result = (x - _on_axis(mean, axis, x)) / np.sqrt(_on_axis(variance, axis, x) + attrs.epsilon)
    if attrs.scale:
        result = result * _on_axis(gamma, axis, x)
    if attrs.center:
        result = result + _on_axis(beta, axis, x)
    return result, *running


def _pad(attrs: Any, x: Any) -> Any:
    widths = np.reshape(list(map(int, attrs.pad_width)), (-1, 2))
    if attrs.pad_mode == "constant":
        return np.pad(x, widths, constant_values=attrs.pad_value)
    modes: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    return np.pad(x, widths, modes[str(attrs.pad_mode)])


def _layout_transform(attrs: Any, x: Any) -> Any:
    shape = list(map(int, attrs.index_map.map_shape(list(x.shape))))
    if attrs.pad_value is None and math.prod(shape) != x.size:
        raise ValueError("the padding is open")
    result = np.full(shape, getattr(attrs.pad_value, "value", 0), x.dtype)
    for place in np.ndindex(x.shape):
        result[tuple(map(int, attrs.index_map.map_indices(list(place))))] = x[place]
    return result


def _selu(attrs: Any, x: Any) -> Any:
    return 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))


def _softplus(attrs: Any, x: Any) -> Any:
    is_linear = x * attrs.beta > attrs.threshold
    return np.where(is_linear, x, np.logaddexp(0, x * attrs.beta) / attrs.beta)


LAYERS: dict[str, Callable[..., Any]] = {
    **{f"nn.conv{n}d": _convolution for n in (1, 2, 3)},
    **{f"nn.conv{n}d_transpose": _transposed_convolution for n in (1, 2, 3)},
    **{f"nn.max_pool{n}d": _in_standard_layout(_max_pool) for n in (1, 2, 3)},
    **{f"nn.avg_pool{n}d": _in_standard_layout(_average_pool) for n in (1, 2, 3)},
    **{f"nn.adaptive_avg_pool{n}d": _in_standard_layout(_adaptive_average_pool) for n in (1, 2, 3)},
    "nn.attention": _attention,
    "nn.attention_bias": _attention,
    "nn.batch_flatten": lambda attrs, x: x.reshape(len(x), -1),
    "nn.batch_norm": _batch_norm,
    "nn.cross_entropy_with_logits": _cross_entropy,
    "nn.nll_loss": _nll_loss,
    "nn.pad": _pad,
    "nn.prelu": lambda attrs, x, alpha: np.where(x > 0, x, x * _on_axis(alpha, attrs.axis, x)),
    "nn.selu": _selu,
    "nn.softplus": _softplus,
    "layout_transform": _layout_transform,
    "grad.avg_pool2d_backward": _in_standard_layout(_average_pool_backward),
    "grad.max_pool2d_backward": _in_standard_layout(_max_pool_backward),
    "grad.nll_loss_backward": _nll_loss_backward,
    "grad.take_backward": _take_backward,
}
