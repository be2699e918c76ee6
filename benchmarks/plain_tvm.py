"""What a check is measured against: the same work by plain TVM calls."""

import numpy as np
import torch
import tvm
from torch.utils._pytree import tree_leaves
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program


def imported(model, *inputs, kwargs=None):
    return from_exported_program(torch.export.export(model, inputs, kwargs))


def run_and_compare(module, inputs, expected):
    machine = relax.VirtualMachine(relax.build(module, "llvm"), tvm.cpu())
    outputs = machine["main"](*(tvm.runtime.tensor(np.asarray(x)) for x in inputs))
    outputs = [outputs] if hasattr(outputs, "numpy") else outputs
    for actual, wanted in zip(outputs, tree_leaves(expected), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted, rtol=1e-4, atol=1e-5)


def check(model, *inputs, kwargs=None):
    with torch.no_grad():
        expected = model(*inputs, **kwargs or {})
    module = imported(model, *inputs, kwargs=kwargs)
    run_and_compare(module, [*inputs, *(kwargs or {}).values()], expected)
