"""The functions that the worker process runs. Its state lasts from one call to the next."""

from __future__ import annotations

import functools
import gc
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tvm

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.core.errors import ServerError
from pytest_tvmir.core.targets import Target
from pytest_tvmir.core.tracebacks import REPRO_FILE
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import LoadedFunction, Loader
from pytest_tvmir.ir.targets import cuda_setup, rpc
from pytest_tvmir.ir.targets.junk_memory import junk_in_new_memory
from pytest_tvmir.process import clock
from pytest_tvmir.process.fork import ChildDied
from pytest_tvmir.process.quiet import tamed_warnings
from pytest_tvmir.process.worker import WORKER

_SECONDS_TO_UNLOAD = 5.0  # After that, killing the worker frees what it holds.

_loaded: dict[str, LoadedFunction] = {}
_script_scope: dict[str, Any] = {}


@functools.cache
def start() -> None:
    with tamed_warnings():
        load_tvm()
    gc.freeze()  # This makes later collections quick.


def is_loaded(library: str) -> bool:
    return library in _loaded


def load(library: str, loader: Loader, target: Target, seconds: float | None) -> None:
    start()
    unload()
    if target.server:
        module = rpc.RemoteModule(
            target.server, library, releases.make_target(target.spec), seconds
        )
        _loaded[library] = loader(module, tvm.cpu())
        return
    device = releases.device_of(releases.make_target(target.spec))
    with cuda_setup.headers_for(target):
        _loaded[library] = loader(tvm.runtime.load_module(library), device)


def unload() -> None:
    """Free a device's memory, or a server, for whoever needs it next."""
    _loaded.clear()
    _script_scope.clear()
    gc.collect()


def release() -> None:
    """Have the worker unload, if there is one. This alone is called from outside the worker."""
    if WORKER.is_running:
        with suppress(ChildDied):
            WORKER.call(unload, (), clock.now() + _SECONDS_TO_UNLOAD)


def run(library: str, arguments: Sequence[Any]) -> list[Any]:
    try:
        with junk_in_new_memory():
            return _loaded[library](arguments)
    except (ServerError, ChildDied):
        _loaded.clear()
        raise


def run_script_part(source: str, is_first: bool, target: Target) -> None:
    if is_first:
        _script_scope.clear()
        _script_scope["__name__"] = "repro"
    with cuda_setup.headers_for(target):
        exec(compile(source, REPRO_FILE, "exec", dont_inherit=True), _script_scope)
