"""Run g++. The emulator's runtime is compiled once, and kept in the user's cache."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.targets.emulator.errors import CannotEmulate, OutOfTime

HEADERS = Path(__file__).with_name("include")
SOURCES = Path(__file__).with_name("runtime")
_COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fvisibility=hidden", f"-I{HEADERS}")
# A fortified _longjmp refuses to change stacks, and so does a shadow stack.
_RUNTIME_FLAGS = ("-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-semantic-interposition")
_OLDEST_GCC = 10
_ADVICE = f"install g++ {_OLDEST_GCC} or newer (on Debian or Ubuntu: apt install g++)"


class Rejected(Exception):
    """The compiler failed, and this is its first error."""


def missing_compiler() -> str | None:
    """Say what to install, if there is no compiler that the emulator can use."""
    if sys.platform != "linux":
        return "emulating CUDA needs Linux and g++"
    if _is_gcc(identity()):
        return None
    if chosen := os.environ.get("CXX"):
        return f"emulating CUDA needs g++, which CXX={chosen} is not: unset CXX, or {_ADVICE}"
    return f"emulating CUDA needs a C++ compiler: {_ADVICE}"


def identity() -> str:
    """Return the compiler's predefined macros, which have its version and its target."""
    return _predefined_macros(_command())


def compile_library(code: str, arguments: Sequence[str], deadline: float | None) -> None:
    try:
        done = subprocess.run(
            [*_command(), *_COMMON_FLAGS, "-x", "c++", "-", "-x", "none", *arguments],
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
    """Say whether the compiler is a recent GCC. Clang is not, as it calls itself GCC 4."""
    version = macros.partition("#define __GNUC__ ")[2].partition("\n")[0]
    return version.isdigit() and int(version) >= _OLDEST_GCC


def cached_runtime(deadline: float | None) -> Path:
    """Return the path of the runtime's library, and compile it if the cache lacks it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-tvmir")
    library = folder.absolute() / f"cuda-emulator-{_fingerprint()}.so"
    if _is_whole(library):
        return library
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(library.with_suffix(".lock"), deadline):
            if not _is_whole(library):
                unfinished = library.with_suffix(f".{os.getpid()}.part")
                unfinished.touch()
                try:
                    compile_runtime(unfinished, deadline)
                    unfinished.write_bytes(_sealed(unfinished.read_bytes()))
                    unfinished.replace(library)
                finally:
                    unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise CannotEmulate(
            f"the emulator's runtime cannot be cached in {folder} ({error.strerror}): "
            "set XDG_CACHE_HOME to a folder that can be written"
        ) from None
    return library


def compile_runtime(output: Path, deadline: float | None, *more_flags: str) -> None:
    # It is one unit, so that the checks of an access are inlined into its hook.
    code = "".join(f'#include "{path}"\n' for path in sorted(SOURCES.glob("*.cc")))
    includes = [f"-isystem{folder}" for folder in _tvm_include_folders()]
    try:
        arguments = [*_RUNTIME_FLAGS, *more_flags, *includes, "-ldl", "-o", str(output)]
        compile_library(code, arguments, deadline)
    except Rejected as error:
        raise CannotEmulate(f"the emulator does not compile against this TVM: {error}") from None


def _sealed(content: bytes) -> bytes:
    """Append the digest of a library. The loader ignores what follows one."""
    return content + hashlib.sha256(content).digest()


def _is_whole(library: Path) -> bool:
    """Check a library's digest. A full disk or a restored cache can damage it, and crash a load."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return content == _sealed(content[: -hashlib.sha256().digest_size])


def _tvm_include_folders() -> list[Path]:
    try:
        ffi = importlib.import_module("tvm_ffi.libinfo")
    except ImportError:
        raise CannotEmulate("the emulator needs a TVM that is built on tvm-ffi") from None
    package = (overlay.installed_package() or Path()).resolve()
    for root in (package, package.parent.parent):  # A wheel, or python/tvm in a checkout.
        if (root / "include/tvm/runtime/device_api.h").exists():
            folders = root / "include", ffi.find_include_path(), ffi.find_dlpack_include_path()
            return [Path(folder) for folder in folders]
    raise CannotEmulate(f"the emulator needs TVM's C++ headers, and there are none at {package}")


def _fingerprint() -> str:
    """Return a digest of everything that the library is made from."""
    tvm_headers, ffi_headers, _ = _tvm_include_folders()
    files = [
        *SOURCES.iterdir(),
        HEADERS / "emulator.h",
        *tvm_headers.glob("tvm/runtime/*.h"),
        *ffi_headers.glob("tvm/ffi/*.h"),
        *ffi_headers.glob("tvm/ffi/container/*.h"),
    ]
    digest = hashlib.sha256(f"{_RUNTIME_FLAGS}{sorted(identity().splitlines())}".encode())
    for content in sorted(path.read_bytes() for path in files):
        digest.update(content)
    return digest.hexdigest()[:20]


@contextmanager
def _locked(path: Path, deadline: float | None) -> Iterator[None]:
    """Hold a lock, which only saves work: the rename keeps a half-written library from use."""
    import fcntl  # Not on every platform that imports this module.

    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if deadline is not None and time.monotonic() > deadline:
                    raise OutOfTime(
                        "the emulator's runtime was still being compiled at the time limit"
                    ) from None
                time.sleep(0.05)
        yield
