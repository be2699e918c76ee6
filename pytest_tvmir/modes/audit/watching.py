"""See every call of a function, under whichever name it was imported."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

Watcher = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def _forwarder(*args: Any, _tvmir_watcher: Any, _tvmir_original: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return _tvmir_watcher(_tvmir_original, args, kwargs)


def watch(function: Any, watcher: Watcher) -> Callable[[], None]:
    """Send calls to `watcher(original, args, kwargs)`, and give a function that undoes this.

    It swaps the function's code, because a `from ... import` made earlier has the function
    itself, which patching a module's attribute would not reach.
    """
    code, defaults, keyword_defaults = (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
    )
    original = types.FunctionType(
        code, function.__globals__, function.__name__, defaults, function.__closure__
    )
    original.__kwdefaults__, original.__annotations__ = keyword_defaults, function.__annotations__
    function.__code__ = _forwarder.__code__.replace(co_freevars=code.co_freevars)
    function.__defaults__, function.__wrapped__ = None, original
    function.__kwdefaults__ = {"_tvmir_watcher": watcher, "_tvmir_original": original}

    def undo() -> None:
        function.__code__, function.__defaults__ = code, defaults
        function.__kwdefaults__ = keyword_defaults
        del function.__wrapped__

    return undo
