"""One file for each way from a model to IR. A new frontend is one file and one line here."""

from __future__ import annotations

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from torch import fx, jit

from pytest_tvmir.core.errors import SourceError, Unavailable, UsageError
from pytest_tvmir.core.records import Case
from pytest_tvmir.frontends.handbuilt import HandBuiltSource
from pytest_tvmir.frontends.interface import Source, nearest
from pytest_tvmir.ir.programs.modules import is_ir

_FRONTENDS = {
    "export": "torch.export.ExportSource",
    "fx": "torch.fx.FxSource",
    "onnx": "onnx.relax.RelaxOnnxSource",
    "relay-torch": "torch.relay.RelayTorchSource",
    "relay-onnx": "onnx.relay.RelayOnnxSource",
}
_BY_SUFFIX = {".pt2": "export", ".onnx": "onnx"}


def open_source(case: Case) -> Source:
    if is_ir(case.model):
        if case.frontend is not None:
            raise UsageError(f"the model is IR already, so frontend={case.frontend!r} has no use")
        return HandBuiltSource(case)
    name = _default_frontend(case.model) if case.frontend is None else case.frontend
    if not isinstance(name, str) or name not in _FRONTENDS:
        raise UsageError(f"unknown frontend {name!r}; {nearest(str(name), _FRONTENDS)}")
    if name.startswith("relay") and importlib.util.find_spec("tvm.relay") is None:
        raise Unavailable(
            f"the {name} frontend needs Relay, which this TVM lacks (it left in 0.20)"
        )
    module, _, source_class = _FRONTENDS[name].rpartition(".")
    try:
        return getattr(importlib.import_module(f"{__name__}.{module}"), source_class)(case)
    except ModuleNotFoundError as error:
        if error.name not in ("onnx", "onnxruntime"):
            raise
        raise UsageError(
            f"the {name} frontend needs {error.name}: install the extra [onnx]"
        ) from None


def _default_frontend(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        if frontend := _BY_SUFFIX.get(Path(model).suffix.lower()):
            return frontend
        raise SourceError(f"cannot read {model}: a model file ends in {' or '.join(_BY_SUFFIX)}")
    if type(model).__name__ == "ModelProto":
        return "onnx"
    if isinstance(model, jit.ScriptModule | jit.ScriptFunction):
        return "relay-torch"
    return "fx" if isinstance(model, fx.GraphModule) else "export"
