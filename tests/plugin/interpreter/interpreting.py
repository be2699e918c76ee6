"""Write a small kernel, and run it in the interpreter or on llvm."""

import textwrap

import numpy as np
import tvm
from building import parse, tensor

from pytest_tvmir.interpreter import Interpreter, Result


def kernel(body, **arrays):
    """A PrimFunc with a buffer for each array."""
    buffers = (f'{name}: T.Buffer({a.shape}, "{a.dtype}")' for name, a in arrays.items())
    body = textwrap.indent(textwrap.dedent(body), "  ")
    decorator = "@T.prim_func(s_tir=True, check_well_formed=False)"
    return parse(f"{decorator}\ndef main({', '.join(buffers)}):\n{body}")


def answer(function, *arrays, budget=2**23):
    """The arguments after the call, or why there are none."""
    (found,) = Interpreter({"main": function}, budget).run("main", [arrays])
    return found.arguments if isinstance(found, Result) else found


def interpreted(body, **arrays):
    return answer(kernel(body, **arrays), *arrays.values())


def on_llvm(function, *arrays):
    tensors = list(map(tensor, arrays))
    tvm.compile(function, "llvm")(*tensors)
    return [np.asarray(each.numpy()) for each in tensors]
