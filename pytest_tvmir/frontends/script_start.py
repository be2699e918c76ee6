"""The part of a repro script that depends on where the IR comes from."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_tvmir.ir.programs.base import Program

SPELLED_WEIGHTS = 256


@dataclass(frozen=True)
class ScriptStart:
    imports: Collection[str]
    """The lines that import more than numpy, TVM and Relax."""
    setup: str
    """It defines `inputs`, and `expected` if the script is to compare outputs."""
    conversion: str
    """It calls the importer or the passes, and defines `mod`."""
    expected: Sequence[Any]
    """The outputs, whose dtypes decide the tolerance."""
    program: Program | None = None
    """None stands for an importer's module, which is Relax with the entry `main`."""
    has_weights_as_parameters: bool = False
    has_slack: bool = False
    """Whether `setup` also defines `slack`, which has an allowance for each output."""
    keeps_dtypes: bool = True
    as_numpy: str = "value.numpy()"
    shapes: str = "Shape"
    """The types of sequence that are one output each."""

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
