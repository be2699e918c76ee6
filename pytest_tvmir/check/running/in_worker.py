"""The functions that the worker process runs. Its state lasts from one call to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tvm

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.check.running.quiet import tamed_warnings
from pytest_tvmir.core.locations import REPRO_FILE
from pytest_tvmir.core.targets import Target
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader
from pytest_tvmir.ir.targets import cuda_toolkit
from pytest_tvmir.isolation.junk_memory import junk_in_new_memory

_loaded: dict[str, LoadedFunction] = {}
_script_scope: dict[str, Any] = {}


def start() -> None:
    with tamed_warnings():
        load_tvm()


def is_loaded(library: str) -> bool:
    return library in _loaded


def load(library: str, loader: Loader, target: Target) -> None:
    start()
    _loaded.clear()
    device = releases.device_of(releases.make_target(target.spec))
    with cuda_toolkit.headers_for(target):
        _loaded[library] = loader(tvm.runtime.load_module(library), device)


def unload() -> None:
    _loaded.clear()


def run(library: str, arguments: Sequence[Any]) -> list[Any]:
    with junk_in_new_memory():
        return _loaded[library](arguments)


def run_script_part(source: str, is_first: bool, target: Target) -> None:
    if is_first:
        _script_scope.clear()
        _script_scope["__name__"] = "repro"
    with cuda_toolkit.headers_for(target):
        exec(compile(source, REPRO_FILE, "exec", dont_inherit=True), _script_scope)
