"""Export a module so that it returns what it appends to each KV cache, in place of the cache."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest import mock

from tvm import relax

from pytest_tvmir.core.foreign_errors import Attempt
from pytest_tvmir.ir.walking import walk

_PLAIN_USES = ("_create", "_append", "_view")


def with_appended_entries(model: Any, export: Callable[[], Any]) -> Any:
    """Give None if the model may change a cache in another way than by its `append`."""
    nn = importlib.import_module("tvm.relax.frontend.nn")
    caches = list(_instances(model, nn.KVCache, nn.Module, set()))
    if any(type(cache) is not nn.KVCache for cache in caches):
        return None
    with Attempt(), ExitStack() as stack:
        for cache in caches:
            entries: list[Any] = []
            for name, spy in (("append", _append), ("finalize", _finalize)):
                method = functools.partial(spy, cache, entries)
                stack.enter_context(mock.patch.object(cache, name, method))
        module = export()
        called = {str(node["global_symbol"]) for node in walk(list(module.functions.values()))}
        if all(name.endswith(_PLAIN_USES) for name in called if "kv_cache" in name):
            return module
    return None


def _append(cache: Any, entries: list[Any], entry: Any) -> None:
    entries.append(entry._expr)
    type(cache).append(cache, entry)


def _finalize(cache: Any, entries: list[Any]) -> list[Any]:
    nothing = relax.op.zeros([0, *cache.unit_shape], cache.dtype)
    result = relax.BlockBuilder.current().emit(relax.op.concat(entries) if entries else nothing)
    cache.cache = None
    entries.clear()
    return [result]


def _instances(value: Any, kind: type, module_type: type, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, kind):
        yield value
    elif isinstance(value, module_type | list | tuple | dict):
        owned: Any = vars(value) if isinstance(value, module_type) else value
        for item in owned.values() if isinstance(owned, dict) else owned:
            yield from _instances(item, kind, module_type, seen)
