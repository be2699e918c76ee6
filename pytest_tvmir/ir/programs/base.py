"""A module as something to call: its signature, its build and its runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.signature import Bounds, Parameter
from pytest_tvmir.ir.releases import kind_of

LoadedFunction = Callable[[Sequence[Any]], list[Any]]
"""From arguments on the host to flat outputs on the host."""


class Program(ABC):
    """One for each dialect. The same calls serve every device."""

    function_kind: str

    def __init__(self, module: Any) -> None:
        self.module = module

    @abstractmethod
    def check(self) -> None:
        """Raise if the module is ill formed."""

    @abstractmethod
    def parameters(self) -> list[Parameter]:
        """The inputs that a caller supplies."""

    @abstractmethod
    def build(self, target: Any) -> Any: ...

    @abstractmethod
    def load(self, built: Any, device: Any) -> LoadedFunction: ...

    @abstractmethod
    def transformed(self, module: Any) -> Program:
        """The program that a pass has made of this one, to be called in the same way."""

    def size_bounds(self) -> Bounds:
        return {}

    def entry_name(self) -> str:
        """`main`, or else the only public function of this dialect."""
        functions = self.module.functions.items()
        own = {str(var.name_hint): f for var, f in functions if kind_of(f) == self.function_kind}
        public = [name for name, f in own.items() if f.attrs and "global_symbol" in f.attrs]
        for candidates in ([name for name in own if name == "main"], public, list(own)):
            if len(candidates) == 1:
                return candidates[0]
        raise UsageError(
            f"cannot tell which function to run among {', '.join(sorted(own)) or 'none'}: "
            "call one of them main, or pass unverified="
        )

    def callable_module(self) -> Any:
        """A copy whose entry has a symbol, without which it could not be called once built."""
        name, module = self.entry_name(), self.module.clone()
        module[name] = module[name].with_attr("global_symbol", name)
        return module
