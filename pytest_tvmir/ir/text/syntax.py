"""How the smallest pieces of the normal form are spelled."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable

_DTYPE = re.compile(r"(float|bfloat|int|uint)(\d+(?:x\d+)?)")
_DTYPE_LETTERS = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u"}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@functools.cache
def short_dtype(name: str) -> str:
    match = _DTYPE.fullmatch(name)
    return _DTYPE_LETTERS[match[1]] + match[2] if match else name


def quoted(text: str) -> str:
    """A string literal on one line, in ASCII so that no editor or Unicode version alters it."""
    return json.dumps(str(text))


def identifier(name: str) -> str:
    """A name as it is, or between backticks if it would not read as one word."""
    if _IDENTIFIER.fullmatch(name):
        return str(name)
    return "`" + quoted(name)[1:-1].replace("`", r"\u0060") + "`"


def call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(arguments)})"


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def tupled(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"
