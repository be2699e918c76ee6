"""Start a repro script from an nn module. It makes the module again, and exports it."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.script_start import (
    UNPACK,
    UNPACK_IMPORTS,
    ScriptStart,
    constructor_arguments,
    import_line,
    keyword_options,
    list_or_tuple,
    spelled,
)
from pytest_tvmir.ir.programs.effects import INITIALIZER
from pytest_tvmir.tensors.comparison import Array, Shape, as_array

_RESTORED = """def restored(kind, **attributes):
    module = kind.__new__(kind)
    vars(module).update(attributes)
    return module


"""


class MethodCall(NamedTuple):
    method: str
    inputs: Sequence[Any]
    constants: Mapping[str, Any]
    weights: Sequence[Array]
    has_effects: bool


@dataclass(frozen=True)
class _NnStart(ScriptStart):
    method: str = "forward"
    has_effects: bool = False

    def run_lines(self, prefix: str) -> str:
        effects = f"*executable[{INITIALIZER!r}](), " if self.has_effects else ""
        call = f"executable[{self.method!r}](*on(device, inputs), {effects}*on(device, weights))"
        if self.has_effects:  # The new state comes back after the result.
            call += "[0]"
        return f"{prefix}actual = flat({call})\n"


def write(
    model: Any, options: Mapping[str, Any], call: MethodCall, expected: Sequence[Any]
) -> ScriptStart:
    """Start a repro of one call. Raise ValueError if the module or its spec cannot be written."""
    source = _Source()
    made = source.of(model)
    specs = (f"{name!r}: {_spec(name, spec, call)}" for name, spec in options["spec"].items())
    setup = (
        f"{UNPACK}{''.join(source.definitions.values())}model = {made}\n"
        f"inputs = {spelled(tuple(map(_as_argument, call.inputs)))}\n"
        f"weights = {spelled(list(call.weights))}\n"
        f"expected = {spelled([np.asarray(as_array(output)) for output in expected])}\n"
    )
    return _NnStart(
        {*UNPACK_IMPORTS, "from tvm.relax.frontend import nn", *source.imports},
        setup,
        f"mod = model.export_tvm({{{', '.join(specs)}}}{keyword_options(options)})[0]\n",
        expected,
        method=call.method,
        has_effects=call.has_effects,
    )


def _as_argument(value: Any) -> Any:
    if isinstance(value, tuple | list) and not isinstance(value, Shape):
        return tuple(map(_as_argument, value))
    if values.is_array(value):
        return values.to_numpy(value)
    return Shape([value]) if isinstance(value, int) else value


def _spec(method: str, spec: Any, call: MethodCall) -> str:
    if not isinstance(spec, dict):
        spec = dict(zip(spec.arg_names, spec.arg_specs, strict=True))
    written = {name: _argument_spec(each) for name, each in spec.items()}
    if not call.constants:
        return f"{{{', '.join(f'{name!r}: {text}' for name, text in written.items())}}}"
    keywords = ", ".join(f"{name}={name}" for name in written) + keyword_options(call.constants)
    function = f"lambda {', '.join(written)}: model.{method}({keywords.removeprefix(', ')})"
    specs = ", ".join(written.values())
    return f'nn.spec.MethodSpec({function}, {list(written)}, [{specs}], "plain", "plain")'


def _argument_spec(spec: Any) -> str:
    if spec is int or type(spec).__name__ == "Int":
        return "nn.spec.Int()"
    if type(spec).__name__ == "Tensor":
        return f"nn.spec.Tensor({list(spec.shape)}, {spec.dtype!r})"
    if type(spec).__name__ == "Tuple":
        elements = list_or_tuple(spec.elements, map(_argument_spec, spec.elements))
        return f"nn.spec.Tuple({spec.name!r}, {elements})"
    raise ValueError(f"{spec} cannot be written down")


class _Source:
    """Writes objects as Python. The test's own classes and functions are copied."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: dict[str, str] = {}

    def of(self, value: Any) -> str:
        if isinstance(value, values.SCALARS):
            return repr(value)
        if type(value) in (list, tuple):
            return list_or_tuple(value, map(self.of, value))
        if type(value) is dict:
            return f"{{{', '.join(f'{self.of(k)}: {self.of(v)}' for k, v in value.items())}}}"
        if inspect.isclass(value) or inspect.isfunction(value):
            self._define(value.__name__, value)
            return str(value.__name__)
        if not hasattr(value, "__dict__"):
            raise ValueError(f"a {type(value).__name__} cannot be written down")
        return self._instance(value)

    def _instance(self, value: Any) -> str:
        """Write a constructor call if possible, since that shows a change to `__init__`."""
        kind = self.of(type(value))
        if kind == "Parameter":
            return f"Parameter({list(value.shape)}, {str(value.dtype)!r})"
        arguments = []
        for parameter, given in constructor_arguments(value):
            if given is parameter.empty:
                self.definitions["restored"] = _RESTORED
                state = (f", {key}={self.of(each)}" for key, each in vars(value).items())
                return f"restored({kind}{''.join(state)})"
            if given is not parameter.default and self.of(given) != repr(parameter.default):
                arguments.append(f"{parameter.name}={self.of(given)}")
        return f"{kind}({', '.join(arguments)})"

    def _define(self, name: str, value: Any) -> None:
        """Give the script a name for a value, by an import or else by a definition."""
        is_named = inspect.isclass(value) or inspect.isfunction(value)
        if inspect.ismodule(value):
            parent, _, own = value.__name__.rpartition(".")
            self.imports.add(import_line(parent, own, name))
        elif is_named and value.__module__.partition(".")[0] in {"tvm", *sys.stdlib_module_names}:
            self.imports.add(import_line(value.__module__, value.__name__, name))
        elif name not in self.definitions:
            self.definitions[name] = ""  # It may name itself.
            text = self._copy_of(value) if is_named else f"{name} = {self.of(value)}\n"
            del self.definitions[name]  # What it needs must come before it.
            self.definitions[name] = f"{text}\n\n"

    def _copy_of(self, value: Any) -> str:
        """Return the source of a class or a function, and define the outer names that it uses."""
        text = textwrap.dedent(inspect.getsource(value))
        nodes = list(ast.walk(ast.parse(text)))
        own = {n.arg for n in nodes if isinstance(n, ast.arg)}
        own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        scope = dict(vars(sys.modules[value.__module__]))
        for function in filter(inspect.isfunction, [value, *vars(value).values()]):
            scope |= inspect.getclosurevars(function).nonlocals
        for name in dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name)):
            if name in scope and name not in own:
                self._define(name, scope[name])
        return text
