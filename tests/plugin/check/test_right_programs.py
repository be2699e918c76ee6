"""Programs that TVM compiles rightly, chosen to tempt a strict check into a false alarm."""

import numpy as np
import pytest
import torch
from building import Tensor, const, size
from checks import onnx_model
from pass_modules import graph
from torch.export import Dim
from torch.nn import functional as F
from tvm import te, topi
from tvm.relax import op, transform
from tvm.relax.frontend import nn
from tvm.s_tir import Schedule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tvm.relax.frontend.onnx.onnx_frontend")


def signed(*shape, seed=0, dtype="float32", low=-2, high=2):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def positive(*shape, **arguments):
    return signed(*shape, low=0.25, **arguments)


def fractions(*shape, **arguments):
    return signed(*shape, low=0.05, high=0.95, **arguments)


def near_one(*shape, **arguments):
    return signed(*shape, low=0.9, high=1.1, **arguments)


def tensors(arrays):
    return [torch.tensor(array) for array in arrays]


def table(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


X, Y, W = signed(4, 8), signed(4, 8, seed=1), signed(8, 8)
P, Q = positive(4, 8), fractions(4, 8)
MASK = (np.arange(8) < np.array([[3], [8], [1], [5]])).astype("float32")
IDS = np.array([[0, 3, 7], [2, 2, 5], [6, 1, 0], [4, 7, 3]])
LABELS = np.array([1, 0, 7, 4])
INTEGERS = signed(4, 8, dtype="int32", low=-50, high=50)
DIVISORS = signed(4, 8, dtype="int32", low=1, high=8)
X64, Y64 = signed(4, 8, dtype="float64"), signed(4, 8, seed=1, dtype="float64")


class Layers(torch.nn.Module):
    """`body(self, *inputs)`, with the given layers as attributes."""

    def __init__(self, body, **layers):
        super().__init__()
        self.body = body
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.body(self, x)


def mlp(*last):
    return torch.nn.Sequential(
        torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 5), *last
    )


def cnn():
    return torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3, padding=1),
        torch.nn.BatchNorm2d(4),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(36, 3),
    )


def attention_block():
    def body(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        return x + self.out((q @ k.T / 8**0.5).softmax(-1) @ v)

    linear = torch.nn.Linear
    return Layers(body, norm=torch.nn.LayerNorm(8), qkv=linear(8, 24), out=linear(8, 8))


def experts():
    def body(self, x):
        weights, chosen = self.gate(x).softmax(-1).topk(2)
        outputs = self.experts(x).gather(1, chosen)
        return (outputs * weights / weights.sum(-1, keepdim=True)).sum(-1)

    return Layers(body, gate=torch.nn.Linear(8, 4), experts=torch.nn.Linear(8, 4))


def classifier():
    return Layers(lambda self, x: self.net(x).argmax(-1), net=mlp(torch.nn.Softmax(-1)))


@table(
    {
        "mlp": (mlp, X, "export"),
        "cnn with batch norm": (cnn, signed(1, 2, 6, 6), "export"),
        "attention block": (attention_block, X, "export"),
        "mixture of experts": (experts, X, "export"),
        "classifier ending in argmax": (classifier, X, "export"),
        "mlp with log softmax by fx": (lambda: mlp(torch.nn.LogSoftmax(-1)), X, "fx"),
        "layer norm by fx": (
            lambda: torch.nn.Sequential(torch.nn.LayerNorm(3)),
            signed(2, 4, 3),
            "fx",
        ),
    }
)
def test_torch_model(check, tvmir, case):
    make, x, frontend = case
    assert check.passes(tvmir.portable(make()).eval(), torch.tensor(x), frontend=frontend)


def masked_attention(q, k, mask):
    return (q @ k.T).masked_fill(mask == 0, float("-inf")).softmax(-1) @ k


def gated_cell(x, h, w):
    gate = (x @ w + h).sigmoid()
    return (1 - gate) * (x + (gate * h) @ w).tanh() + gate * h


def cosine(x, y):
    return (x * y).sum(-1) / ((x * x).sum(-1) * (y * y).sum(-1)).sqrt()


def fake_quantize(x):
    scale = x.abs().max() / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8).float() * scale


@table(
    {
        # Parts of models.
        "masked attention": (masked_attention, X, W, MASK),
        "rnn cell": (gated_cell, X, Y, W),
        "embedding bag": (
            lambda ids, w, p: (F.embedding(ids, w) * p[..., None]).sum(1),
            IDS,
            W,
            fractions(4, 3),
        ),
        # Ill-conditioned formulas.
        "variance from raw moments": (lambda x: (x * x).mean(-1) - x.mean(-1) * x.mean(-1), X),
        "tan near its poles": (lambda x: (x.tanh() * 1.55).tan(), X),
        "sin of products": (lambda x, w: (x @ w * 3).sin(), X, W),
        "acos of a cosine similarity": (lambda x, y: cosine(x, y).clamp(-1, 1).acos(), X, Y),
        "difference of large sums": (
            lambda x, y: x.sum(-1) - y.sum(-1),
            positive(2, 128),
            positive(2, 128, seed=1),
        ),
        "difference quotient": (lambda x, y: (x.exp() - y.exp()) / (x - y), X, Y),
        # Long sums and products.
        "long float32 dot product": (lambda x, w: x @ w, signed(2, 1024), signed(1024, 2)),
        "long float16 sum": (lambda x: x.sum(-1), positive(2, 64, dtype="float16")),
        "long float32 product": (lambda x: x.prod(), near_one(256)),
        # float64.
        "float64 softmax of a product": (lambda x, y: (x * y).softmax(-1), X64, Y64),
        "float64 with a float32 part": (lambda x, y: x.float().exp().double() + y, X64, Y64),
        # Jumps after rounded values.
        "floor of a scaled sigmoid": (lambda x: (x.sigmoid() * 10).floor(), X),
        "above the mean": (lambda x: x > x.mean(-1, keepdim=True), X),
        "argmax after sigmoid": (lambda x: x.sigmoid().argmax(-1), X),
        "integer part of a logarithm": (
            lambda p: (p.log() / 0.6931471805599453).to(torch.int32),
            P,
        ),
        "fake quantization": (fake_quantize, X),
        # Inputs with preconditions.
        "geometric mean and root": (lambda p: (p.log().mean(-1).exp(), p.sqrt(), p**1.5), P),
        "binary cross entropy": (
            lambda q, t: -(t * q.log() + (1 - t) * (1 - q).log()).mean(),
            Q,
            MASK,
        ),
        "likelihood of labels": (
            lambda x, i: -x.log_softmax(-1).gather(1, i[:, None]).mean(),
            X,
            LABELS,
        ),
        "masked mean": (lambda x, mask: (x * mask).sum(-1) / mask.sum(-1), X, MASK),
        "normalized by given variances": (
            lambda x, mean, var: (x - mean) * (var + 1e-5).rsqrt(),
            X,
            Y,
            P,
        ),
        "sorted boundaries": (
            lambda x, edges: torch.bucketize(x, edges),
            X,
            np.float32([-1, -0.25, 0.5, 1.5]),
        ),
        # Integers.
        "integer quotient and remainder": (lambda a, b: (a // b, a % b), INTEGERS, DIVISORS),
        "integer hash": (lambda a, b: ((a * 31 + b) ^ a) & 255, INTEGERS, DIVISORS),
        "positions from a mask": (
            lambda mask: (mask.cumsum(-1) - 1) * mask,
            MASK.astype("int64"),
        ),
    }
)
def test_exported_function(check, case):
    function, *inputs = case
    assert check.passes(function, *tensors(inputs))


@table(
    {
        "softmax over a dynamic axis": lambda x: (x.softmax(0) * x).sum(0),
        "standardized over a dynamic batch": lambda x: (
            (x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt()
        ),
        "gram matrix of a dynamic batch": lambda x: (x @ x.T).mean(-1),
    }
)
def test_dynamic_shape(check, case):
    shapes = ({0: Dim("rows", min=2, max=64)},)
    assert check.passes(case, torch.tensor(X), dynamic_shapes=shapes)


@table(
    {
        "divergence of probabilities": (
            lambda p, q: (p * torch.log(p / q)).sum(-1),
            Q,
            fractions(4, 8, seed=1),
        ),
        "sign of a rounded difference": (
            lambda x, y: torch.sign(torch.tanh(x) - torch.tanh(y)),
            X,
            Y,
        ),
    }
)
def test_function_by_fx(check, case):
    function, *inputs = case
    assert check.passes(function, *tensors(inputs), frontend="fx")


ONNX_ON_MADE_INPUTS = {
    "mlp": """(float[4,8] x, float[8,8] w, float[8] b) => (float[4,8] z) {
        h = Gemm(x, w, b)  r = Relu(h)  g = Gemm<transB=1>(r, w, b)  z = Softmax(g) }""",
    "convolution and pooling": """(float[1,2,6,6] x, float[3,2,3,3] w) => (float[1,3,1,1] z) {
        c = Conv(x, w)  r = LeakyRelu(c)  z = GlobalAveragePool(r) }""",
    "layer norm": """(float[4,8] x, float[8] g, float[8] b) => (float[4,8] z) {
        z = LayerNormalization(x, g, b) }""",
    "argmax after softmax": """(float[4,8] x) => (int64[4,1] z) {
        p = Softmax(x)  z = ArgMax<axis=1>(p) }""",
    "threshold after sigmoid": """(float[4,8] x) => (bool[4,8] z) {
        half = Constant<value=float {0.5}>()  p = Sigmoid(x)  z = Greater(p, half) }""",
    "tan of a product": """(float[4,8] x, float[4,8] y) => (float[4,8] z) {
        p = Mul(x, y)  z = Tan(p) }""",
    "root of a square less the value": """(float[4,8] x) => (float[4,8] z) {
        one = Constant<value=float {1}>()  s = Mul(x, x)  t = Add(s, one)  r = Sqrt(t)  z = Sub(r, x) }""",
    "centred over a dynamic axis": """(float[n,8] x) => (float[n,8] z) {
        axes = Constant<value=int64[1] {0}>()  m = ReduceMean(x, axes)  z = Sub(x, m) }""",
    "float64 with a float32 part": """(double[4,8] x) => (double[4,8] z) {
        f = Cast<to=1>(x)  t = Tanh(f)  d = Cast<to=11>(t)  z = Mul(d, x) }""",
    "integer polynomial": """(int32[4,8] a, int32[4,8] b) => (int32[4,8] z) {
        p = Mul(a, b)  d = Sub(p, a)  z = Max(d, b) }""",
}


@table(ONNX_ON_MADE_INPUTS)
def test_onnx_on_made_inputs(check, case):
    assert check.passes(onnx_model(case))


@table(
    {
        "batch norm with given variances": (
            """(float[4,8] x, float[8] g, float[8] mean, float[8] var) => (float[4,8] z) {
            z = BatchNormalization(x, g, g, mean, var) }""",
            (X, Y[0], Y[1], P[0]),
        ),
        "attention with an additive mask": (
            """(float[4,8] q, float[8,8] k, float[4,8] mask) => (float[4,8] z) {
            one = Constant<value=float {1}>()  low = Constant<value=float {-10000}>()
            hidden = Sub(one, mask)  bias = Mul(hidden, low)
            s = MatMul(q, k)  t = Add(s, bias)  p = Softmax(t)  z = MatMul(p, k) }""",
            (X, W, MASK),
        ),
        "embedding bag": (
            """(float[8,8] w, int64[4,3] ids) => (float[4,1,8] z) {
            axes = Constant<value=int64[1] {1}>()  e = Gather(w, ids)  z = ReduceSum(e, axes) }""",
            (W, IDS),
        ),
        "entropy of probabilities": (
            """(float[4,8] p) => (float[1,1] z) { l = Log(p)  t = Mul(p, l)  z = ReduceSum(t) }""",
            (Q,),
        ),
        "power of a positive base": (
            """(float[4,8] p, float[4,8] x) => (float[4,8] z) { z = Pow(p, x) }""",
            (P, X),
        ),
        "quantize and dequantize": (
            """(float[4,8] x) => (float[4,8] z) <float scale = {0.03}, uint8 zero = {128}> {
            t = Tanh(x)  q = QuantizeLinear(t, scale, zero)  z = DequantizeLinear(q, scale, zero) }""",
            (X,),
        ),
        "integer division": (
            """(int32[4,8] a, int32[4,8] b) => (int32[4,8] q, int32[4,8] r) {
            q = Div(a, b)  r = Mod(a, b) }""",
            (INTEGERS, DIVISORS),
        ),
        "long float16 product of matrices": (
            """(float16[2,128] x, float16[128,2] w) => (float16[2,2] z) { z = MatMul(x, w) }""",
            (signed(2, 128, dtype="float16"), signed(128, 2, dtype="float16")),
        ),
    }
)
def test_onnx_on_given_inputs(check, case):
    source, inputs = case
    assert check.passes(onnx_model(source), *inputs)


def relax_function(body, *types):
    types = dict(zip("xyz", types, strict=False))
    return graph(lambda _, *parameters: body(*parameters), **types)


def prim_func(body, *shapes, dtype="float32"):
    inputs = [
        te.placeholder(shape, dtype, name) for name, shape in zip("abc", shapes, strict=False)
    ]
    return te.create_prim_func([*inputs, body(*inputs)])


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def row_sums(a):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute(a.shape[:1], lambda i: te.sum(a[i, k], k), "out")


def product(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), "out")


@table(
    {
        "softmax of a dynamic batch": (op.nn.softmax, [[size(), 8]], softmax),
        "variance": (lambda x: op.variance(x, 1), [[4, 8]], lambda x: x.var(1)),
        "floor of a quotient": (
            lambda x, y: op.floor(x / y),
            [[4, 8]] * 2,
            lambda x, y: np.floor(x / y),
            X,
            P,
        ),
        "take at given indices": (
            lambda x, i: op.take(x, i, 0),
            [[8, 8], Tensor([4, 3], "int64")],
            lambda x, i: x[i],
            W,
            IDS,
        ),
        "long float16 product": (
            lambda x: op.prod(x, 1),
            [Tensor([2, 48], "float16")],
            lambda x: x.prod(1),
            near_one(2, 48, dtype="float16"),
        ),
        "reference in float64": (
            lambda x, y: op.sin(x * y) - op.sin(x),
            [[4, 8]] * 2,
            lambda x, y: (np.sin(x.astype("float64") * y) - np.sin(x)).astype("float32"),
        ),
    }
)
def test_relax_function(check, case):
    body, types, reference, *inputs = case
    assert check.passes(relax_function(body, *types), *inputs, reference=reference)


@table(
    {
        "long sum": (row_sums, [(2, 2048)], "float32", lambda a: a.sum(1)),
        "sum of a dynamic length": (row_sums, [(3, size())], "float32", lambda a: a.sum(1)),
        "float64 product of matrices": (product, [(4, 64), (64, 4)], "float64", lambda a, b: a @ b),
        "sigmoid against tanh": (
            topi.sigmoid,
            [(4, 8)],
            "float32",
            lambda a: np.tanh(a / 2) / 2 + 0.5,
        ),
        "logarithm of positives": (topi.log, [(4, 8)], "float32", np.log, P),
        "shift by given amounts": (
            topi.left_shift,
            [(4, 8)] * 2,
            "int32",
            np.left_shift,
            INTEGERS,
            DIVISORS,
        ),
    }
)
def test_prim_func(check, case):
    body, shapes, dtype, reference, *inputs = case
    assert check.passes(prim_func(body, *shapes, dtype=dtype), *inputs, reference=reference)


class GatedUnit(nn.Module):
    def __init__(self):
        self.gate, self.up = nn.Linear(8, 6), nn.Linear(8, 6)

    def forward(self, x):
        return nn.silu(self.gate(x)) * self.up(x)


def gated_unit():
    layers = {"gate": torch.nn.Linear(8, 6), "up": torch.nn.Linear(8, 6)}
    return Layers(lambda self, x: F.silu(self.gate(x)) * self.up(x), **layers)


@table(
    {
        "gated unit": (GatedUnit, gated_unit, X),
        "rms norm": (lambda: nn.RMSNorm(8, -1, bias=False), lambda: torch.nn.RMSNorm(8, 1e-5), X),
        "embedding": (lambda: nn.Embedding(8, 4), lambda: torch.nn.Embedding(8, 4), IDS),
    }
)
def test_nn_module(check, tvmir, case):
    in_tvm, in_torch, x = case
    assert check.passes(in_tvm(), x, reference=tvmir.portable(in_torch()))


def two_layers(x, w):
    return op.matmul(op.nn.relu(op.matmul(x, w)), w)


def normalized_convolution(x, w):
    statistics = [const(values) for values in (X[0, :3], X[1, :3], X[2, :3], P[0, :3])]
    return op.nn.batch_norm(op.nn.conv2d(x, w), *statistics, axis=1, training=False)[0]


FUSE = [
    transform.AnnotateTIROpPattern(),
    transform.FuseOps(),
    transform.FuseTIR(),
]


@table(
    {
        "fusion before a floor": (
            lambda x, y: op.floor(op.sigmoid(x * y + x) * const(8, "float32")),
            [[4, 8]] * 2,
            FUSE,
        ),
        "fusion over a dynamic batch": (
            lambda x, w: op.nn.softmax(two_layers(x, w)),
            [[size(), 8], [8, 8]],
            FUSE,
        ),
        "folding before a comparison": (
            lambda x: op.greater(x, op.log(const(P))),
            [[4, 8]],
            transform.FoldConstant(),
        ),
        "batch norm decomposed": (
            normalized_convolution,
            [[1, 2, 5, 5], [3, 2, 3, 3]],
            transform.DecomposeOpsForInference(),
        ),
        "convolution in another layout": (
            op.nn.conv2d,
            [[1, 8, 5, 5], [3, 8, 3, 3]],
            transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
        ),
        "products reassociated": (
            lambda x, y, z: op.matmul(op.matmul(x, y), z),
            [[16, 2], [2, 16], [16, 2]],
            transform.AdjustMatmulOrder(),
        ),
        "product distributed over a sum": (
            lambda x, y, z: op.matmul(x, y + z),
            [[4, 8], [8, 8], [8, 8]],
            transform.ExpandMatmulOfSum(),
        ),
    }
)
def test_pass(check, case):
    body, types, passes = case
    module = relax_function(body, *types)
    if passes is FUSE:
        module = transform.LegalizeOps()(module)
    assert check.passes(module, passes=passes)
    assert "changed nothing" not in check.snapshot


def test_mixed_precision(check):
    module = relax_function(two_layers, [4, 8], [8, 8])
    assert check.passes(module, passes=transform.ToMixedPrecision(), rtol=2e-2, atol=2e-2)


def factor_the_sum(schedule):
    _, lanes = schedule.split(schedule.get_loops("out")[-1], [None, 16])
    schedule.rfactor(lanes, 0)


def reorder_the_sum(schedule):
    i, j, k = schedule.get_loops("out")
    outer, inner = schedule.split(k, [None, 8])
    schedule.reorder(inner, i, outer, j)


@table(
    {
        "long sum in lanes": (row_sums, [(2, 1024)], factor_the_sum),
        "sums of a dynamic batch in lanes": (row_sums, [(size(), 40)], factor_the_sum),
        "product of matrices in another order": (product, [(4, 100), (100, 4)], reorder_the_sum),
    }
)
def test_schedule(check, case):
    body, shapes, steps = case

    def scheduled(module):
        schedule = Schedule(module)
        steps(schedule)
        return schedule.mod

    assert check.passes(prim_func(body, *shapes), passes=scheduled)
