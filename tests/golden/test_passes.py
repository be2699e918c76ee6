"""Passes over Relax and TIR. Inputs that a test leaves out are made from the signature."""

import numpy as np
import tvm
from tvm import relax, te
from tvm.script import relax as R


@R.function
def conv_relu(x: R.Tensor((1, 3, 6, 6), "float32"), weight: R.Tensor((4, 3, 3, 3), "float32")):
    with R.dataflow():
        out = R.nn.relu(R.nn.conv2d(x, weight))
        R.output(out)
    return out


@R.function
def exp_plus_constant(x: R.Tensor((2, 3), "float32")):
    with R.dataflow():
        out = R.exp(x) + R.const(1.5) * R.const(4.0)
        R.output(out)
    return out


def row_sums_of_squares():
    a, k = te.placeholder((4, 8), name="a"), te.reduce_axis((0, 8))
    squares = te.compute(a.shape, lambda i, j: a[i, j] * a[i, j])
    return te.create_prim_func([a, te.compute((4,), lambda i: te.sum(squares[i, k], k), "sums")])


def test_convert_layout(tvmir):
    to_nhwc = relax.transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})
    assert tvmir.check_pass(conv_relu, to_nhwc).ops.count("relax.permute_dims") == 3


def test_fold_constant(tvmir):
    result = tvmir.check_pass(exp_plus_constant, relax.transform.FoldConstant())
    assert result.ops == ["relax.exp", "relax.add"]


def test_legalize_ops(tvmir):
    """Every build runs this pass, so the module before cannot be the reference."""
    legalize = relax.transform.LegalizeOps()
    tvmir.check_pass(exp_plus_constant, legalize, reference=lambda x: np.exp(x) + 6)


def test_fusion(tvmir):
    legalized = relax.transform.LegalizeOps()(tvm.IRModule.from_expr(exp_plus_constant))
    passes = [
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
    ]
    assert tvmir.check_pass(legalized, passes).ops == ["relax.call_tir"]


def test_narrow_index_type(tvmir):
    narrow = tvm.tirx.transform.ForceNarrowIndexToInt32()
    a = te.placeholder([tvm.tirx.IntImm("int64", 6)], name="a")
    tvmir.check_pass(te.create_prim_func([a, te.compute(a.shape, lambda i: a[5 - i])]), narrow)


def test_lower_init_block(tvmir):
    lower = tvm.s_tir.transform.LowerInitBlock()
    result = tvmir.check_pass(row_sums_of_squares(), lower, reference=lambda a: (a * a).sum(1))
    assert "T.init" not in result.ir


def test_a_schedule(tvmir):
    def inline_and_split(module):
        schedule = tvm.s_tir.Schedule(module)
        schedule.compute_inline("compute")
        schedule.split(schedule.get_loops("sums")[1], [None, 3])
        return schedule.mod

    tvmir.check_pass(row_sums_of_squares(), inline_and_split)
