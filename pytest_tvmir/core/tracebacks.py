"""Tell what TVM, a framework or a test raises from a bug of ours, and say where it was."""

from __future__ import annotations

import functools
import os
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import NamedTuple

from pytest_tvmir.core.errors import CheckError, Classified, PluginError

_PLUGIN = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# Frames in these packages tell a user nothing about their model or about a converter.
_MACHINERY = {"torch", "tvm_ffi", "_ffi", "_pytest", "pluggy", "xdist", "execnet", "numpy"}
_FRAMES = 3  # The innermost few say where an error began, and more would bury the message.
REPRO_FILE = "<repro>"
TEST_FUNCTION = "test_witness"
"""The name of the function in a test that the plugin has written, until that is saved."""

# Blank lines, and the C++ stack that older TVM puts before the cause.
_NOISE = re.compile(r"\s*$|Traceback \(most|  \d+: |\s+at /|  File \".*\.(cc|h)\"")
# An error of TVM may quote a whole module, on many lines or on one.
_MESSAGE_LINES = 14
_LINE_LENGTH = 500
# The plugin never raises these on purpose. A compiled library that it calls may raise others.
_PROGRAMMING_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError)


class Attempt:
    """Catch the error of a `with` block that is allowed to fail, unless it is a bug of ours.

    TVM and the frameworks raise exceptions of every class, so no narrower `except` would do.
    """

    error: Exception | None = None

    @property
    def cause(self) -> str:
        """The first line of the error's message."""
        return _message(self.error)[0] if self.error else ""

    @property
    def last_line(self) -> str:
        """An error that comes over RPC has the server's stack first, and its cause last."""
        return _message(self.error)[-1] if self.error else ""

    def __enter__(self) -> Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or isinstance(error, PluginError):
            return False
        if _is_our_mistake(error):
            raise PluginError.caused_by(error) from error
        self.error = error
        return True


@contextmanager
def failing_as(kind: type[CheckError], what: str) -> Iterator[None]:
    """Restate an exception from outside the plugin as one of `kind`."""
    with Attempt() as attempt:
        yield
    if isinstance(attempt.error, Classified):
        raise attempt.error
    if attempt.error is not None:
        raise kind(f"{what}: {Raised.of(attempt.error)}") from None


@contextmanager
def as_plugin_error() -> Iterator[None]:
    """Report an exception that nothing has classified as a bug of the plugin."""
    try:
        yield
    except Classified:
        raise
    except Exception as error:
        raise PluginError.caused_by(error) from error


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str

    def __str__(self) -> str:
        return f"at {short_path(self.file)}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Raised:
    """The parts of an exception that messages need. Unlike many exceptions, it can be pickled."""

    name: str
    message: tuple[str, ...]
    frames: tuple[Frame, ...] = ()
    origin: str | None = None
    """The function that raised, or that made the call into TVM's core which did."""
    site: tuple[str, int] | None = None
    """The file and line, outside the plugin, where it began. It tells one error from another."""

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        return cls(
            type(error).__name__,
            tuple(_message(error)),
            frames_of(error),
            _origin(error),
            _site(error),
        )

    def __str__(self) -> str:
        first, *rest = self.message
        headline = f"{self.name}: {first.removeprefix(f'{self.name}: ')}"
        return "\n".join([headline, *rest, *map(str, self.frames)])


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
    if absolute.is_relative_to(Path.cwd()):
        return str(absolute.relative_to(Path.cwd()))
    return str(path)


def _is_our_mistake(error: Exception) -> bool:
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return (
        isinstance(error, _PROGRAMMING_ERRORS)
        and not isinstance(error, Classified)
        and is_in_the_plugin(innermost.f_code.co_filename)
    )


def _site(error: BaseException) -> tuple[str, int] | None:
    frames = list(traceback.walk_tb(error.__traceback__))
    if not frames:
        return None
    innermost, line = frames[-1]
    if not is_ours(innermost.f_code.co_filename):
        return innermost.f_code.co_filename, line
    if error.__context__ is None:
        return None
    return _site(error.__context__)  # We have only put it in other words.


def _origin(error: BaseException) -> str | None:
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = str(frame.f_globals.get("__name__")).split(".")
        name = frame.f_code.co_name
        is_core = package[0] == "tvm" and not {"frontend", "legalize_ops"} & set(package)
        # Comprehensions have frames in some versions of Python only.
        if is_of_interest(frame.f_code.co_filename) and not is_core and not name.endswith("comp>"):
            owner = frame.f_locals.get("cls")  # ONNX's converters all have the same method names.
            return f"{owner.__name__}.{name}" if isinstance(owner, type) else name
    return None


def _message(error: BaseException) -> list[str]:
    lines = [line.rstrip() for line in str(error).splitlines() if not _NOISE.match(line)] or [""]
    if len(lines) > _MESSAGE_LINES:  # torch leads with the cause, and compilers end with it.
        half = _MESSAGE_LINES // 2
        lines[half:-half] = [f"... {len(lines) - 2 * half} more lines ..."]
    return [line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + "..." for line in lines]
