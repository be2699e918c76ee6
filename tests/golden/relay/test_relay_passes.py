"""Relay's passes. Inputs that a test leaves out are made from the signature."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm

relay = pytest.importorskip("tvm.relay")

POOLS = {
    "max_pool2d": {"pool_size": (2, 2)},
    "avg_pool2d": {"pool_size": (2, 2)},
    "global_max_pool2d": {},
    "global_avg_pool2d": {},
}
FILLS = {
    "zeros": lambda like: relay.zeros(like.type_annotation.shape, "float32"),
    "ones": lambda like: relay.ones(like.type_annotation.shape, "float32"),
    "full": lambda like: relay.full(relay.const(2.0), like.type_annotation.shape, "float32"),
    "zeros_like": relay.zeros_like,
    "ones_like": relay.ones_like,
    "full_like": lambda like: relay.full_like(like, relay.const(2.0)),
}


@pytest.mark.parametrize("requested", ["NHWC", "NCHW", None])
@pytest.mark.parametrize("pool", POOLS)
def test_convert_layout_of_pooling(tvmir, pool, requested):
    """A layout that is asked for is kept (apache/tvm#9328). Otherwise pooling follows the conv."""
    x, weight = relay.var("x", shape=(1, 3, 6, 6)), relay.var("weight", shape=(4, 3, 3, 3))
    conv = relay.nn.conv2d(x, weight, channels=4, kernel_size=(3, 3))
    layouts = {"nn.conv2d": ["NHWC", "default"]}
    if requested:
        layouts[f"nn.{pool}"] = [requested]

    pooled = getattr(relay.nn, pool)(conv, **POOLS[pool])
    result = tvmir.check_pass(pooled, relay.transform.ConvertLayout(layouts))

    (line,) = (line for line in result.ir.splitlines() if f"relay.nn.{pool}" in line)
    assert (' layout="NHWC"' in line) == (requested != "NCHW")
    assert (f'out_layout="{requested}"' in line) == (requested is not None)


def on_either_side(x, fill, like):
    operators = [relay.add, relay.subtract, relay.multiply, relay.divide]
    on_the_left = [op(FILLS[fill](like), x) for op in operators]
    if fill.startswith("zeros"):
        operators.remove(relay.divide)  # TVM refuses to build a division by a constant zero.
    return relay.Tuple(on_the_left + [op(x, FILLS[fill](like)) for op in operators])


@pytest.mark.parametrize("fill", FILLS)
def test_simplify_filled_operand(tvmir, fill):
    x = relay.var("x", shape=(2, 3))
    result = tvmir.check_pass(on_either_side(x, fill, x), relay.transform.SimplifyExpr())
    assert set(result.ops) <= {"add", "subtract", "multiply", "divide"}


@pytest.mark.parametrize("fill", FILLS)
def test_simplify_keeps_a_fill_that_broadcasts(tvmir, fill):
    x, wide = relay.var("x", shape=(3,)), relay.var("wide", shape=(2, 3))
    result = tvmir.check_pass(on_either_side(x, fill, wide), relay.transform.SimplifyExpr())
    assert "f32[3]" not in result.ir.partition("->")[2]


@pytest.mark.parametrize("op", ["zeros", "ones"])
def test_simplify_makes_like_concrete(tvmir, op):
    like = getattr(relay, f"{op}_like")(relay.var("x", shape=(2, 3)))
    assert tvmir.check_pass(like, relay.transform.SimplifyExpr()).ops == [op]


def test_simplify_makes_collapse_sum_concrete(tvmir):
    collapsed = relay.collapse_sum_like(relay.var("x", shape=(2, 3)), relay.var("like", shape=(3,)))
    assert tvmir.check_pass(collapsed, relay.transform.SimplifyExpr()).ops == ["collapse_sum_to"]


def test_simplify_a_gradient_like_tuple(tvmir):
    x, y = relay.var("x", shape=(2, 3)), relay.var("y", shape=(3,))
    seed = relay.ones_like(x + y)
    gradients = [relay.zeros_like(v) + relay.collapse_sum_like(seed, v) for v in (x, y)]
    both = relay.Tuple([x + y, relay.Tuple(gradients)])
    result = tvmir.check_pass(both, relay.transform.SimplifyExpr())
    assert not [op for op in result.ops if op.endswith("_like")]


def test_simplify_zeros_like_a_constant(tvmir):
    zeros = relay.zeros_like(relay.const(np.array([1, 2, 3], "float32")))
    assert tvmir.check_pass(zeros, relay.transform.SimplifyExpr()).ops == ["zeros"]


@pytest.fixture
def gradient_cells(tmp_path):
    """LazyGradientInit imports gradient.rly, which some builds of TVM do not ship."""
    name = "tvm.relay.std_path"
    original = tvm.get_global_func(name)
    for source in (*Path(original()).glob("*.rly"), Path(__file__).with_name("gradient.rly")):
        shutil.copy(source, tmp_path)
    tvm.register_func(name, lambda: str(tmp_path), override=True)
    yield
    tvm.register_func(name, original, override=True)


@pytest.mark.usefixtures("gradient_cells")
def test_lazy_gradient_init(tvmir):
    x = relay.var("x", shape=(2, 3))
    result = tvmir.check_pass(x + relay.zeros_like(x), relay.transform.LazyGradientInit())
    assert "GradCell.Raw(" in result.ir
