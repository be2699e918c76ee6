"""Each of these fails on TVM 0.27. docs/tvm-defects.md says why."""

import numpy as np
import onnx.parser
import pytest

INF = float("inf")
SIZE = "shape = Shape(x)\n zero = Constant <value = int64 {0}> ()\n n = Gather(shape, zero)\n"
BOXES = np.array([[[0, 0, 1, 1], [0, 0.9, 1, 1.9]]], "float32")
NMS = "(float[1,2,4] boxes, float[1,1,2] scores{}) => (int64[?,3] y) {}"


def floats(*values, dtype="float32"):
    return np.array(values, dtype)


def integers(*values):
    return np.array(values, "int64")


# Each has an opset, a graph and perhaps inputs. Without inputs, the plugin makes them.
MODELS = {
    "detect_negative": (13, "(float[1] x) => (bool[1] y) { y = IsInf <detect_negative = 0> (x) }", floats(-INF)),
    "dropout_mask": (13, "(float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout(x) }"),
    "scalar_statistics": (17, "(float[1,2] x, float[2] s) => (float[1,2] y, float[1,1] mean) { y, mean = LayerNormalization(x, s) }"),
    "output_shape": (13, "(float[1,1,2] x, float[1,1,2] w) => (float[1,1,5] y) { y = ConvTranspose <strides = [2], output_shape = [5]> (x, w) }"),
    "axes_from_scale": (17, "(float[2,3,3] x, float[3] s) => (float[2,3,3] y) { y = LayerNormalization <axis = 1> (x, s, s) }"),
    "momentum": (15, "(float[2,1] x) => (float[2,1] y, float[1] mean, float[1] var) <float[1] s = {1}, float[1] b = {0}, float[1] m = {1}, float[1] v = {1}> { y, mean, var = BatchNormalization <training_mode = 1> (x, s, b, m, v) }", floats([2], [4])),
    "variance_overflow": (13, "(float16[1,1,2] x, float16[1] s) => (float16[1,1,2] y) { y = InstanceNormalization(x, s, s) }", floats([[-300, 300]], dtype="float16"), floats(1, dtype="float16")),
    "nms_limit": (13, NMS.format(", int64[1] most", "{ y = NonMaxSuppression(boxes, scores, most) }"), BOXES, floats([[0.9, 0.8]]), integers(2)),
    "nms_overlap": (13, NMS.format("", "<int64[1] most = {2}> { y = NonMaxSuppression(boxes, scores, most) }"), BOXES, floats([[0.9, 0.8]])),
    "nms_negative": (13, NMS.format("", "<int64[1] most = {2}> { y = NonMaxSuppression(boxes, scores, most) }"), BOXES, floats([[-0.9, -0.8]])),
    "size_comparison": (13, f"(float[2] x) => (bool y) <int64 five = {{5}}> {{ {SIZE} y = Less(n, five) }}"),
    "shape_equality": (13, "(float[2,3] x) => (bool[2] y) <int64[2] c = {2, 4}> { shape = Shape(x)\n y = Equal(shape, c) }"),
    "size_cast": (13, f"(float[k] x) => (float y) {{ {SIZE} y = Cast <to = 1> (n) }}"),
    "float8_saturation": (19, "(float[1] x) => (float[1] y) { narrow = Cast <to = 17> (x)\n y = Cast <to = 1> (narrow) }", floats(1000)),
    "zero_scale": (13, "(float[2] x) => (uint8[2] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }", floats(0, 0)),
    "grid_sample_half": (16, "(float16[1,1,2,2] x, float[1,2,2,2] grid) => (float16[1,1,2,2] y) { y = GridSample(x, grid) }"),
    "roi_align_half": (16, "(float16[1,1,4,4] x, float16[1,4] rois, int64[1] i) => (float16[1,1,1,1] y) { y = RoiAlign(x, rois, i) }", np.ones((1, 1, 4, 4), "float16"), floats([0, 0, 2, 2], dtype="float16"), integers(0)),
    "resize_antialias": (18, '(float[1,1,4,4] x) => (float[1,1,2,2] y) <int64[4] sizes = {1, 1, 2, 2}> { y = Resize <mode = "linear", antialias = 1> (x, , , sizes) }'),
    "aspect_ratio": (18, '(float[1,1,2,4] x) => (float[1,1,?,?] y) <int64[4] sizes = {1, 1, 4, 8}> { y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , , sizes) }'),
    "nearest_pixel": (7, "(float[1,1,1,2] x) => (float[1,1,1,6] y) { y = Upsample <scales = [1.0, 1.0, 1.0, 3.0]> (x) }"),
    "threshold_mask": (13, "(float[1] x) => (float[1] y) { y = ThresholdedRelu(x) }", floats(-INF)),
    "mish_small": (18, "(float[1] x) => (float[1] y) { y = Mish(x) }", floats(-17)),
    "scatter_negative": (9, "(float[3] x, float[1] u) => (float[3] y) <int64[1] i = {-1}> { y = Scatter(x, i, u) }"),
    "empty_product": (13, "(float[2,0] a, float[0,3] b) => (float[2,3] y) { y = Gemm(a, b) }"),
    "constant_of_shape": (13, "(int64[2] x) => (float[?,?] y) { y = ConstantOfShape(x) }", integers(2, 3)),
    "impure_expand": (13, "(float[3,1] x, int64[2] shape) => (float[?,?] y) { y = Expand(x, shape) }", np.ones((3, 1), "float32"), integers(3, 4)),
    "expanded_shape": (13, "(float[2,3] x) => (int64[2,2] y) <int64[2] c = {2, 1}> { shape = Shape(x)\n y = Expand(shape, c) }"),
    "symbolic_truth": (13, f"(float[k] x) => (bool y) <int64 five = {{5}}> {{ {SIZE} y = Less(n, five) }}"),
    "two_scalars": (13, f"(float[k] x) => (bool y) <int64 two = {{2}}> {{ {SIZE} y = Equal(n, two) }}"),
    "bitwise_size": (18, f"(float[k] x) => (int64 y) <int64 five = {{5}}> {{ {SIZE} y = BitwiseAnd(n, five) }}"),
    "float32_constants": (13, "(float16[2] x) => (float16[2] y) { y = Elu(x) }"),
    "integer_exponent": (13, "(float[2] x, int64[2] n) => (float[2] y) { y = Pow(x, n) }"),
    "unsigned_shrink": (13, "(uint8[2] x) => (uint8[2] y) { y = Shrink <lambd = 1.5> (x) }"),
    "resize_axes": (18, "(float[1,1,2,2] x) => (float[1,1,4,4] y) <int64[2] sizes = {4, 4}> { y = Resize <axes = [2, 3]> (x, , , sizes) }"),
    "upsample_scales": (9, "(float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] scales = {1, 1, 2, 2}> { y = Upsample(x, scales) }"),
    "float_depth": (13, "(int64[2] x) => (float[2,3] y) <float depth = {3}, float[2] v = {0, 1}> { y = OneHot(x, depth, v) }"),
    "symbolic_depth": (13, "(float[2,k] x) => (float[2,k] y) { y = Hardmax(x) }"),
    "symbolic_padding": (13, '(float[1,1,k] x) => (float[1,1,?] y) { y = AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [2]> (x) }'),
    "symbolic_kernel": (13, '(float[1,1,3] x, float[1,1,k] w) => (float[1,1,?] y) { y = ConvTranspose <auto_pad = "SAME_UPPER"> (x, w) }'),
    "unpool_shape": (13, "(float[1,1,1,1] x) => (float[1,1,3,3] y) <int64[1,1,1,1] i = {1}, int64[4] shape = {1, 1, 3, 3}> { y = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (x, i, shape) }"),
    "pad_value": (13, "(float[2] x, float v) => (float[4] y) <int64[2] pads = {1, 1}> { y = Pad(x, pads, v) }"),
    "other_attention": (23, "(float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v) => (float[1,1,2,2] y) { y = Attention(q, k, v) }"),
    "scale_broadcast": (17, "(float[2,3] x, float[1] s) => (float[2,3] y) { y = LayerNormalization(x, s) }"),
    "rms_norm_axes": (23, "(float[3] x, float[3] s) => (float[3] y) { y = RMSNormalization(x, s) }"),
    "negative_length": (13, "(float[4] x, int64[1] start, int64[1] end) => (float[?] y) { y = Slice(x, start, end) }", floats(1, 2, 3, 4), integers(2), integers(0)),
    "unique_inverse": (13, "(float[2,2] x) => (float[?] y, int64[?] i, int64[4] inverse) { y, i, inverse = Unique(x) }"),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_onnx(tvmir, name):
    opset, graph, *inputs = MODELS[name]
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    tvmir.check(onnx.parser.parse_model(f"{header} main {graph}"), *inputs)
