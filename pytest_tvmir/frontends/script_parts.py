"""The lines that every repro script has."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from pytest_tvmir.core.targets import Target
from pytest_tvmir.tensors.comparison import Tolerance, as_array
from pytest_tvmir.tensors.dtypes import is_inexact

SPELLED_WEIGHTS = 256


def keyword_options(options: Mapping[str, Any]) -> str:
    """Those of the importer's options that can be written down."""
    written = []
    for name, value in options.items():
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            continue
        written.append(f", {name}={value!r}")
    return "".join(written)


def build_and_run(target: Target, argument: str, weights_are_parameters: bool) -> str:
    """From `mod` and `inputs` to `actual`. `argument` makes a numpy array of the input `x`."""
    spec = json.loads(target.spec) if target.spec.startswith("{") else target.spec
    tensor = "tvm.runtime.tensor" if hasattr(tvm.runtime, "tensor") else "tvm.nd.array"
    lines = [
        f"target = tvm.target.Target({spec!r})",
        "device = tvm.device(target.get_target_device_type(), 0)",
        f"arguments = [{tensor}({argument}, device) for x in inputs]",
    ]
    if weights_are_parameters:
        lines += [
            "mod, weights = relax.frontend.detach_params(mod)",
            'arguments += [weight.copyto(device) for weight in weights.get("main", [])]',
        ]
    lines += [
        "vm = relax.VirtualMachine(relax.build(mod, target), device)",
        'actual = vm["main"](*arguments)',
    ]
    return "\n".join(lines) + "\n"


def tolerances(expected: Sequence[Any], tolerance: Tolerance) -> str:
    dtypes = [a.dtype for a in map(as_array, expected) if a is not None and is_inexact(a.dtype)]
    rtol, atol = max(map(tolerance.for_dtype, dtypes), default=(0, 0))
    return f"rtol={rtol}, atol={atol}"
