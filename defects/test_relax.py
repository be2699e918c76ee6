"""Each of these fails on TVM 0.27. docs/tvm-defects.md says why."""

import inspect

import numpy as np
import pytest
from tvm import relax, tirx
from tvm.relax import op
from tvm.relax import transform as X

N = tirx.Var("n", "int64")
LEGALIZE, GRADIENT = X.LegalizeOps(), X.Gradient("main")


def ramp(*shape, dtype="float32"):
    return relax.const((np.arange(np.prod(shape)).reshape(shape) % 7 + 1).astype(dtype) / 4, dtype)


def module_of(body, shapes, dtype="float32", attrs=None):
    names, builder = inspect.signature(body).parameters, relax.BlockBuilder()
    types = (s if isinstance(s, relax.TensorType) else relax.TensorType(s, dtype) for s in shapes)
    inputs = [relax.Var(*pair) for pair in zip(names, types, strict=True)]
    with builder.function("main", inputs, attrs):
        with builder.dataflow():
            output = builder.emit_output(body(*inputs))
        builder.emit_func_output(output)
    return builder.get()


def emit(call):
    return relax.BlockBuilder.current().emit(call)


def norm(x, channels=2, axis=1, dtype="float32", **flags):
    weights = (ramp(channels, dtype=dtype) for _ in range(4))
    return op.nn.batch_norm(x, *weights, axis, **{"training": False, **flags})[0]


def convolution(x, layout="NCHW", dtype="float32"):
    return op.nn.conv2d(x, ramp(2, 2, 1, 1, dtype=dtype), data_layout=layout)


def transposed(x, axes=None):
    return emit(op.permute_dims(x, axes))


def used_twice(x, w):
    weight = transposed(w)
    return relax.Tuple([op.matmul(x, weight), weight])


def rotated(x):
    return emit(op.layout_transform(x, lambda i, j, k: (j, k, i)))


IMAGE = [1, 2, 2, 2]
# Each has the passes, the body of main, its inputs' shapes, and perhaps their dtype and attributes.
PROGRAMS = {
    "transforms_cancel": (X.OptimizeLayoutTransform(), lambda x: rotated(rotated(x)), [[2, 2, 2]]),
    "fold_in_training": (X.FoldBatchnormToConv2D(), lambda x: norm(convolution(x), training=True), [IMAGE]),
    "fold_channels_last": (X.FoldBatchnormToConv2D(), lambda x: norm(convolution(x, "NHWC"), axis=3), [IMAGE]),
    "fold_without_center": (X.FoldBatchnormToConv2D(), lambda x: norm(convolution(x), center=False), [IMAGE]),
    "in_place_view": (X.DataflowUseInplaceCalls(), lambda x: op.broadcast_to(x, [4]) * op.broadcast_to(x, [4]), [[4]]),
    "expanded_dtype": (X.ExpandMatmulOfSum(), lambda x, a, b: emit(op.matmul(x, a + b, "float64")), [[2, 2]] * 3),
    "fast_erf_half": (X.FastMathTransform(), lambda x: op.erf(x + x), [[32]], "float16"),
    "log_add_exp_large": (LEGALIZE, lambda x, y: op.log_add_exp(x, y), [[4], [4]]),
    "causal_nan": (LEGALIZE, lambda q, k, v, bias: op.nn.attention(q, k, v, bias, causal_mask="TopLeft"), [[2, 3, 4, 2]] * 3 + [[2, 4, 3, 3]]),
    "attention_scale": (LEGALIZE, lambda q: op.nn.attention(q, q, q, scale=tirx.FloatImm("float64", 0.5)), [IMAGE]),
    "where_gradient": (GRADIENT, lambda x, y: op.sum(op.where(op.greater(x, ramp(1)), x, y)), [[3, 4], [4]]),
    "exclusive_gradient": (GRADIENT, lambda x: op.sum(op.cumsum(x, 0, exclusive=True) * ramp(3)), [[3]]),
    "full_gradient": (GRADIENT, lambda x: op.sum(op.full([2, 2], x)), [[]]),
    "power_gradient": (GRADIENT, lambda x, y: op.sum(op.power(x, y)), [[6], [6]]),
    "take_gradient": (GRADIENT, lambda x: op.sum(op.take(x, relax.const([0, 2], "int64"), -1) * ramp(3, 2)), [[3, 4]]),
    "reordered_vector": (X.AdjustMatmulOrder(), lambda a, v, b: op.matmul(op.matmul(a, v), b), [[4, 2], [2], [4, 3]]),
    "reordered_dtype": (X.AdjustMatmulOrder(), lambda a, b, c: op.matmul(op.matmul(a, b, "float64"), c), [[4, 1], [1, 3], relax.TensorType([3, 2], "float64")]),
    "reordered_alias": (X.AdjustMatmulOrder(), lambda a, b, c: emit(op.matmul(op.matmul(a, b), c)), [[N, 3], [3, 4], [4, 4]]),
    "expanded_broadcast": (X.ExpandMatmulOfSum(), lambda x, a, b: op.matmul(x, a + b), [[4, 2], [2, 5], [5]]),
    "combined_constant": (X.CombineParallelMatmul(), lambda x: op.matmul(ramp(1, 2), x), [[2, 2]]),
    "stack_layout": (X.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}), lambda x: op.stack([x, x], -1), [[2, 3]]),
    "fold_float64": (X.FoldBatchnormToConv2D(), lambda x: norm(convolution(x, dtype="float64"), dtype="float64"), [IMAGE], "float64"),
    "reversed_axes": (X.FuseTransposeMatmul(), lambda x, w: op.matmul(x, transposed(w)), [[2, 2, 2]] * 2),
    "transposed_vector": (X.FuseTransposeMatmul(), lambda x, w: op.matmul(x, transposed(w, [0])), [[3, 2], [2]]),
    "shared_transpose": (X.FuseTransposeMatmul(), used_twice, [[3, 2], [4, 2]]),
    "lifted_output": (X.LiftTransformParams(), lambda x, w: op.exp(w), [[2], [2]], "float32", {"num_input": 1}),
    "lazy_dataflow": (X.LazySetOutput(), lambda x: op.exp(x), [[2]]),
    "mixed_float64": (X.ToMixedPrecision(), lambda x: norm(op.matmul(x, ramp(2, 2, dtype="float64")), dtype="float64"), [IMAGE], "float64"),
    "norm_last_axis": (LEGALIZE, lambda x: norm(x, axis=-1, training=True), [IMAGE]),
    "slice_last_axis": (LEGALIZE, lambda x: op.strided_slice(x, [-2], [-1], [9]), [[N, 2]]),
    "symbolic_prelu": (LEGALIZE, lambda x, a: op.nn.prelu(x, a, 0), [[N], [N]]),
    "matmul_gradient": (GRADIENT, lambda x, y: op.sum(op.matmul(x, y, "float64")), [[2, 2]] * 2),
    "triu_gradient": (GRADIENT, lambda x: op.sum(op.triu(x)), [[2, 2]]),
}  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_relax(tvmir, name):
    passes, *program = PROGRAMS[name]
    tvmir.check_pass(module_of(*program), passes)


@pytest.mark.parametrize(
    "the_pass",
    [X.FastMathTransform(), X.MergeCompositeFunctions()],
    ids=["fast_math_call", "merged_call"],
)
def test_a_subroutine(tvmir, the_pass):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([2], "float32"))
    inner = module_of(lambda x: op.negative(op.abs(x)), [[2]])["main"].without_attr("global_symbol")
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(builder.add_func(inner, "inner")(x)))
    tvmir.check_pass(builder.get(), the_pass)
