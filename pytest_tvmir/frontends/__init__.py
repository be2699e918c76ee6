"""One file for each way from a model to IR. A new frontend is one file and one line here."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import Any

import torch

from pytest_tvmir.dialects import releases
from pytest_tvmir.errors import SourceError, UsageError
from pytest_tvmir.frontends.base import Source, nearest
from pytest_tvmir.records import Case

_FRONTENDS = {
    "export": "torch_export.ExportSource",
    "fx": "torch_fx.FxSource",
}
_BY_SUFFIX = {".pt2": "export"}


def open_source(case: Case) -> Source:
    if releases.is_node(case.model):
        if case.frontend is not None:
            raise UsageError(f"the model is IR already, so frontend={case.frontend!r} has no use")
        location = "handbuilt.HandBuiltSource"
    else:
        name = _default_frontend(case.model) if case.frontend is None else case.frontend
        if not isinstance(name, str) or name not in _FRONTENDS:
            raise UsageError(f"unknown frontend {name!r}; {nearest(str(name), _FRONTENDS)}")
        location = _FRONTENDS[name]
    module, _, source_class = location.partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), source_class)(case)


def _default_frontend(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        if frontend := _BY_SUFFIX.get(Path(model).suffix.lower()):
            return frontend
        raise SourceError(f"cannot read {model}: a model file ends in {' or '.join(_BY_SUFFIX)}")
    return "fx" if isinstance(model, torch.fx.GraphModule) else "export"
