"""The part of a repro script that depends on where the IR comes from."""

from __future__ import annotations

import ast
import base64
import inspect
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_tvmir.ir import arrays
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.tensors.comparison import Shape
from pytest_tvmir.tensors.literals import literal, wrapped

SPELLED_WEIGHTS = 256  # A weight of more elements would bury the script in digits.
_MOST_BYTES = 2**22  # Of one compressed array. It keeps a script small enough to pass around.
UNPACK_IMPORTS = ("import base64", "import ml_dtypes", "import zlib")
UNPACK = """def unpack(text, dtype, shape):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape).copy()


"""


class PlainCall(NamedTuple):
    """How to call a function that takes tensors and gives tensors, which needs no helpers."""

    to_numpy: str = ""
    """What turns one of the framework's tensors into an array, such as `.numpy()`."""
    is_in_a_tuple: bool = False
    """Whether TVM wraps a single output."""
    may_give_sizes: bool = False
    """Whether TVM may give a shape or a number in place of a tensor."""


@dataclass(frozen=True)
class ScriptStart:
    """The lines that make `mod`, `inputs` and `expected`, and what the rest must know of them."""

    imports: Collection[str]
    """The lines that import more than numpy, TVM and Relax."""
    setup: str
    """It defines `inputs`. It or `reference` defines `expected`, if outputs are to be compared."""
    conversion: str
    """It calls the importer or the passes, and defines `mod`."""
    expected: Sequence[Any]
    """The outputs, whose dtypes decide the tolerance."""
    program: Program | None = None
    """None stands for an importer's module, which is Relax with the entry `main`."""
    has_inputs: bool = True
    """It is False if the check failed before it had any."""
    has_weights_as_parameters: bool = False
    has_slack: bool = False
    """Whether `setup` also defines `slack`, which has an allowance for each output."""
    keeps_dtypes: bool = True
    as_numpy: str = "value.numpy()"
    shapes: str = "Shape"
    """The types of sequence that are one output each."""
    reference: str = ""
    """These lines come after TVM's run, so they may write to the inputs."""
    plain: PlainCall | None = None

    def run_lines(self, prefix: str) -> str:
        """Write the lines that define `actual`. `prefix` goes before the call."""
        weights = ', *on(device, weights.get("main", []))' if self.has_weights_as_parameters else ""
        return f'{prefix}actual = flat(executable["main"](*on(device, inputs){weights}))\n'


def keyword_options(options: Mapping[str, Any]) -> str:
    """Write those of the importer's options that are literals."""
    written = []
    for name, value in options.items():
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            continue
        written.append(f", {name}={value!r}")
    return "".join(written)


def spelled(value: Any) -> str:
    """Write a nest of arrays exactly. A large array needs UNPACK."""
    if isinstance(value, Shape):
        return f"Shape({list(value)})"
    if isinstance(value, list | tuple):
        return list_or_tuple(value, map(spelled, value))
    array = arrays.on_host(value)
    if not isinstance(array, np.ndarray):
        return repr(value)
    if array.size <= SPELLED_WEIGHTS:
        return wrapped(literal(array, "np"))
    packed = zlib.compress(array.tobytes())
    if len(packed) > _MOST_BYTES:
        raise ValueError("too large for a script")
    return f"unpack({base64.b64encode(packed).decode()!r}, {array.dtype.name!r}, {array.shape})"


def list_or_tuple(like: Any, items: Iterable[str]) -> str:
    """Write a list of these items if `like` is a list, and else a tuple."""
    joined = "".join(f"{item}, " for item in items)
    return f"[{joined}]" if isinstance(like, list) else f"({joined})"


def import_line(module: str | None, name: str, alias: str) -> str:
    """Write the line that imports a name under an alias, from a module if there is one."""
    line = f"from {module} import {name}" if module else f"import {name}"
    return line if alias == name else f"{line} as {alias}"


def constructor_arguments(layer: Any) -> Iterator[tuple[inspect.Parameter, Any]]:
    """Yield each parameter of a layer's class with the attribute of its name, or its default."""
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        value = getattr(layer, name, parameter.default)
        if isinstance(parameter.default, bool) and not isinstance(value, bool):
            value = value is not None  # `bias` is a flag going in, and a weight or None after.
        yield parameter, value
