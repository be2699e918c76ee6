"""Find g++, and run it."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_tvmir.ir.targets.emulator.errors import OutOfTime

HEADERS = Path(__file__).with_name("include")
COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", f"-I{HEADERS}")

_OLDEST_GCC = 10
_ADVICE = f"install g++ {_OLDEST_GCC} or newer (on Debian or Ubuntu: apt install g++)"


class Rejected(Exception):
    """The compiler failed, and this is its first error."""


def missing_compiler() -> str | None:
    """What to install, if there is no compiler that the emulator can use."""
    if sys.platform != "linux":
        return "emulating CUDA needs Linux and g++"
    if _is_gcc(identity()):
        return None
    if chosen := os.environ.get("CXX"):
        return f"emulating CUDA needs g++, which CXX={chosen} is not: unset CXX, or {_ADVICE}"
    return f"emulating CUDA needs a C++ compiler: {_ADVICE}"


def identity() -> str:
    """The compiler's predefined macros, which have its version and its target."""
    return _predefined_macros(_command())


def compile_library(code: str, arguments: Sequence[str], deadline: float | None) -> None:
    try:
        done = subprocess.run(
            [*_command(), *COMMON_FLAGS, "-x", "c++", "-", "-x", "none", *arguments],
            input=code,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
            timeout=None if deadline is None else deadline - time.monotonic(),
        )
    except subprocess.TimeoutExpired:
        raise OutOfTime("g++ did not finish within the time limit") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"g++ ended with status {done.returncode}"]
        raise Rejected(next((line for line in lines if "error" in line.lower()), lines[0]))


def _command() -> tuple[str, ...]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    return tuple(chosen) or (shutil.which("g++") or shutil.which("c++") or "g++",)


@functools.cache
def _predefined_macros(command: tuple[str, ...]) -> str:
    try:
        arguments = [*command, "-x", "c++", "-E", "-dM", os.devnull]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def _is_gcc(macros: str) -> bool:
    """Clang calls itself GCC 4."""
    version = macros.partition("#define __GNUC__ ")[2].partition("\n")[0]
    return version.isdigit() and int(version) >= _OLDEST_GCC
