"""Build the same IR on every release."""

import importlib
import textwrap

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

from pytest_tvmir.ir.arrays import to_runtime
from pytest_tvmir.ir.releases import tir
from pytest_tvmir.printer import normal_form

Tensor = getattr(relax, "TensorStructInfo", None) or relax.TensorType
prim_value = getattr(relax, "PrimValue", None) or relax.prim_value
structural_equal = (
    getattr(tvm.ir, "structural_equal", None) or importlib.import_module("tvm_ffi").structural_equal
)


def text(module, **arguments):
    return normal_form(module, **arguments).text


def tensor(values, dtype=None):
    return to_runtime(np.asarray(values, dtype), tvm.cpu())


def const(values, dtype=None):
    return relax.const(tensor(values, dtype))


def size(name="n", dtype="int64"):
    return tir.Var(name, dtype)


def module_of(body, *shapes, attrs=None, names="xyz"):
    """A main whose dataflow block is `body(emit, *parameters)`."""
    builder = relax.BlockBuilder()
    parameters = [relax.Var(n, Tensor(s, "float32")) for n, s in zip(names, shapes, strict=False)]
    with builder.function("main", parameters, attrs=attrs):
        with builder.dataflow():
            result = builder.emit_output(body(builder.emit, *parameters))
        builder.emit_func_output(result)
    return builder.get()


def parse(source):
    """TVMScript, written as for 0.25 and later."""
    scope = {"I": I, "R": R, "T": getattr(tvm.script, tir.__name__.removeprefix("tvm."))}
    if not hasattr(tvm, "tirx"):
        source = source.replace("T.sblock_alloc_buffer", "T.alloc_buffer").replace(
            "T.sblock", "T.block"
        )
        source = source.replace("s_tir=True, ", "").replace("(s_tir=True)", "")
    if not hasattr(relax, "TensorStructInfo"):
        source = source.replace("sinfo_args", "ty_args").replace("out_sinfo", "out_ty")
    return tvm.script.from_source(textwrap.dedent(source), scope)
