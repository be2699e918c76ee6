"""The text of PrimFuncs, which is the same on every release."""

import sys

import pytest
import tvm
from building import module_of, parse, size, structural_equal, text, tir
from tvm import relax

SOURCE = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def row_sums(a: T.handle, B: T.Buffer((4,), "float32"), scale: T.float32):
        T.func_attr({"op_pattern": 3})
        n = T.int32()
        A = T.match_buffer(a, (4, n), "float32")
        C = T.sblock_alloc_buffer((4,), "float32", scope="local")
        for i, k in T.grid(4, n):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.reads(A[vi, vk])
                T.writes(C[vi])
                with T.init():
                    C[vi] = T.float32(0)
                C[vi] = C[vi] + T.exp(A[vi, vk]) * (scale - T.float32(0.5))
        for i in T.parallel(1, 4, annotations={"pragma_unroll": 2}):
            if i % 2 == 0 and i < n:
                B[i] = T.if_then_else(C[i] > scale, C[i], T.Cast("float32", (i << 1) // 3))
            else:
                B[i] = T.max(C[i - 1], T.float32(-0.0))
"""
EXPECTED = """\
@prim_func(index=i32)
@private
@attrs(op_pattern=3)
def row_sums(A: f32[4, s0], B: f32[4], scale: f32):
    with T.block():
        buf0: T.Buffer(f32[4], scope="local") = T.block_alloc_buffer()
        for i0, i1 in T.grid(4, s0):
            with T.block(v0=T.spatial(i0, 4), v1=T.reduce(i1, s0)):
                T.reads(A[v0, v1])
                T.writes(buf0[v0])
                with T.init():
                    buf0[v0] = f32(0.0)
                buf0[v0] = buf0[v0] + T.exp(A[v0, v1]) * (scale - f32(0.5))
        for i0 in T.parallel(min=1, extent=3, annotations={"pragma_unroll": 2}):
            if i0 % 2 == 0 and i0 < s0:
                B[i0] = T.if_then_else(buf0[i0] > scale, buf0[i0], T.Cast(f32, T.shift_left(i0, 1) // 3))
            else:
                B[i0] = T.max(buf0[i0 - 1], f32(-0.0))
"""


def test_loops_blocks_and_buffers():
    assert text(parse(SOURCE)) == EXPECTED


def test_names_inside_do_not_count():
    renamed = (
        SOURCE.replace("vi", "row")
        .replace('"sum"', '"total"')
        .replace("C[", "D[")
        .replace("C =", "D =")
    )
    assert text(parse(renamed)) == text(parse(SOURCE))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"op_pattern": 3', '"op_pattern": 4'),
        ('"op_pattern": 3', '"op_pattern": T.int64(3)'),
        (", private=True", ", private=False"),
        ('"local"', '"shared"'),
        ('(4, n), "float32"', '(4, n), "float32", align=16'),
        ('(4, n), "float32"', '(4, n), "float32", strides=(n, 2)'),
        ('(4, n), "float32"', '(4, n), "float32", offset_factor=1'),
        ('"SR"', '"SS"'),
        ("T.reads(A[vi, vk])", "T.reads(A[vi, 0:n])"),
        ("T.reads(A[vi, vk])", "T.where(k < 3); T.reads(A[vi, vk])"),
        ("T.exp", "T.log"),
        ("* (scale - T.float32(0.5))", "* scale - T.float32(0.5)"),
        ("C[vi] + T.exp(A[vi, vk]) *", "(C[vi] + T.exp(A[vi, vk])) *"),
        ("0.5", "0.50001"),
        ("T.parallel", "T.unroll"),
        ("(1, 4,", "(0, 3,"),
        ('"pragma_unroll": 2', '"pragma_unroll": 3'),
        (" and ", " or "),
        ("i % 2", "T.truncmod(i, 2)"),
        ("(i << 1) // 3", "T.truncdiv(i << 1, 3)"),
        ("<<", ">>"),
        ("T.if_then_else", "T.Select"),
    ],
)
def test_each_change_shows(old, new):
    before, after = parse(SOURCE), parse(SOURCE.replace(old, new))
    assert not structural_equal(before, after)
    assert text(before) != text(after)


def test_call_tir_does_not_show_tvms_numbering():
    def legalized(dead_bindings):
        def body(emit, x):
            for _ in range(dead_bindings):
                emit(relax.op.negative(x))
            return relax.op.exp(emit(relax.op.sin(x)))

        return relax.transform.LegalizeOps()(
            relax.transform.DeadCodeElimination()(module_of(body, [size()]))
        )

    assert text(legalized(0)) == text(legalized(3))
    assert "R.call_tir(Module.tir_sin, (x,), ty_args=[f32[s0]])" in text(legalized(0))


def test_lowered_functions_print_with_no_address():
    module = parse(SOURCE)
    passes = getattr(tvm, "s_tir", tir).transform
    for name in (
        "LowerInitBlock",
        "PlanAndUpdateBufferAllocationLocation",
        "ConvertBlocksToOpaque",
        "LowerOpaqueBlock",
    ):
        module = getattr(passes, name)()(module)
    printed = text(tir.transform.FlattenBuffer()(module))
    assert "T.block" not in printed
    assert "[i0 * s0 + i1]" in printed
    assert "0x" not in printed
    assert "with_fields" not in printed


def test_a_long_sum_needs_no_recursion():
    n = total = size()
    for _ in range(2 * sys.getrecursionlimit()):
        total = tir.Add(total, n)
    printed = text(tvm.IRModule({"f": tir.PrimFunc([n], tir.Evaluate(total))}))
    assert printed.count("n + ") == 2 * sys.getrecursionlimit()
