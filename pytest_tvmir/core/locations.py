"""Places in source files, as messages give them."""

from __future__ import annotations

import functools
import os
import sysconfig
import traceback
from pathlib import Path
from typing import NamedTuple

_PLUGIN = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_MACHINERY = {"torch", "tvm_ffi", "_ffi", "_pytest", "pluggy", "xdist", "execnet", "numpy"}
_FRAMES = 3
REPRO_FILE = "<repro>"
TEST_FUNCTION = "test_witness"
"""The name of the function in a test that the plugin has written, until that is saved."""


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str

    def __str__(self) -> str:
        return f"at {short_path(self.file)}:{self.line} in {self.function}"


def frames_of(error: BaseException) -> tuple[Frame, ...]:
    """Give the innermost frames that are the user's code or TVM's Python."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_of_interest(f.filename)]
    return tuple(Frame(f.filename, f.lineno, f.name) for f in frames[-_FRAMES:])


def is_in_the_plugin(filename: str) -> bool:
    return Path(filename).is_relative_to(_PLUGIN)


def is_ours(filename: str) -> bool:
    """Say whether a file is the plugin's own code, or a script that the plugin wrote."""
    return filename == REPRO_FILE or is_in_the_plugin(filename)


@functools.cache
def is_of_interest(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return (
        path.suffix == ".py"
        and not is_standard
        and path.parts[-2:] != ("pytest", "__main__.py")
        and not is_ours(filename)
        and ("frontend" in path.parts or not _MACHINERY & set(path.parts))
    )


def short_path(path: str | Path) -> str:
    """Make a path relative to the working directory, if it lies inside it."""
    absolute = Path(os.path.abspath(path))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)
