"""Restate someone else's exception as one of ours."""

from __future__ import annotations

import functools
import os
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_tvmir.core.errors import CheckError, UsageError
from pytest_tvmir.ir import overlay

_PLUGIN = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_MACHINERY = {"torch", "tvm_ffi", "_ffi", "_pytest", "pluggy", "numpy"}
# Blank lines, and the C++ stack that older TVM puts before the cause.
_NOISE = re.compile(r"\s*$|Traceback \(most|  \d+: |\s+at /|  File \".*\.(cc|h)\"")
_MESSAGE_LINES, _LINE_LENGTH, _FRAMES = 14, 500, 3


@contextmanager
def failing_as(kind: type[CheckError], what: str) -> Iterator[None]:
    try:
        yield
    except (CheckError, UsageError):
        raise
    except Exception as error:
        if mismatch := overlay.mismatch(error):
            raise mismatch from None
        first, *rest = _message(error)
        name = type(error).__name__
        lines = [f"{what}: {name}: {first.removeprefix(f'{name}: ')}", *rest, *where(error)]
        raise kind("\n".join(lines)) from None


def _message(error: BaseException) -> list[str]:
    lines = [line.rstrip() for line in str(error).splitlines() if not _NOISE.match(line)] or [""]
    if len(lines) > _MESSAGE_LINES:  # torch leads with the cause, and compilers end with it.
        half = _MESSAGE_LINES // 2
        lines[half:-half] = [f"... {len(lines) - 2 * half} more lines ..."]
    return [line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + "..." for line in lines]


def where(error: BaseException) -> list[str]:
    """The innermost frames that are the user's code or TVM's Python."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_of_interest(f.filename)]
    return [f"at {short_path(f.filename)}:{f.lineno} in {f.name}" for f in frames[-_FRAMES:]]


@functools.cache
def is_of_interest(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return (
        path.suffix == ".py"
        and not is_standard
        and not path.is_relative_to(_PLUGIN)
        and ("frontend" in path.parts or not _MACHINERY & set(path.parts))
    )


def short_path(path: str | Path) -> str:
    """Relative to the working directory if it lies inside it."""
    absolute = Path(os.path.abspath(path))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)
