"""Replace a narrow float throughout a module, by way of TVMScript."""

from __future__ import annotations

import re
from typing import Any

from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.ir import scripts
from pytest_tvmir.ir.contents import Contents, numbers_in
from pytest_tvmir.ir.releases import scalar_dtype
from pytest_tvmir.ir.walking import walk

# These depend on the bits or the bytes of a dtype.
_DEPENDS_ON_WIDTH = re.compile(r"reinterpret|alloc_storage|\.view\(|packed|extern|tvm_")


def widened(module: Any, narrow: str, before: Any) -> Any:
    """Give None unless that undoes all the rounding to `narrow` that the module before lacks."""
    source = Contents(before)
    if narrow in source.dtypes or _has_rounded_constants(module, narrow, source.operands):
        return None
    wide = "float64" if "float64" in source.dtypes else "float32"
    with Attempt():
        text, constants = scripts.script_of(module)
        if not _DEPENDS_ON_WIDTH.search(text):
            result = scripts.parsed(re.sub(rf"\b{narrow}(?=\b|x\d)", wide, text), constants)
            # TVMScript does not spell out that a buffer is of float32.
            if narrow not in Contents(result).dtypes:
                return result
    return None


def _has_rounded_constants(module: Any, narrow: str, exact: set[float]) -> bool:
    for node in walk(list(module.functions.values())):
        if node.kind == "FloatImm":
            dtype = scalar_dtype(node.obj)
        else:
            dtype = str(getattr(node["value"], "dtype", "")) if node.kind == "Constant" else None
        if dtype == narrow and not set(numbers_in(node.obj) or [None]) <= {0, *exact}:
            return True
    return False
