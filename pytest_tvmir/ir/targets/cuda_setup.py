"""Find CUDA's driver, runtime and compiler, without starting CUDA in this process."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from pytest_tvmir.core.targets import Target

_DRIVER = "libcuda.so.1"
_NOT_INITIALIZED = 3

# One from each wheel. Other packages bring only some, with which valid CUDA would not compile.
_HEADERS = ("cuda_runtime.h", "cccl", "crt")


@functools.cache
def load_runtime(libraries: Path | None) -> str | None:
    """Load TVM's CUDA runtime, and give the cause if that fails, which TVM hides."""
    library = libraries and libraries / "libtvm_runtime_cuda.so"
    if library is None or not library.exists():
        return None
    try:
        # NVIDIA's wheels put cudart where the loader does not look.
        for folder in sys.path if has_driver() else ():
            for cudart in Path(folder).glob("nvidia/cu*/lib/libcudart.so.*"):
                ctypes.CDLL(str(cudart))
        ctypes.CDLL(str(library))
    except OSError as error:
        return str(error)
    return None


@functools.cache
def has_driver() -> bool:
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return False
    return True


def has_started() -> bool:
    """Whether this process has initialised CUDA, after which its forks cannot use it."""
    try:
        driver = ctypes.CDLL(_DRIVER, mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        return False
    return driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED


def compiler() -> str | None:
    """Prefer the compiler that TVM would use with a device."""
    nvcc = "nvcc" if shutil.which("nvcc") else None
    if nvcc and os.environ.get("TVM_CUDA_COMPILE_MODE", "").lower() == "nvcc":
        return nvcc
    return "nvrtc" if _has_nvrtc() else nvcc


def _has_nvrtc() -> bool:
    try:
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (ImportError, RuntimeError):
        return False
    return _tvm_finds_a_toolkit()  # NVRTC has no headers of its own.


@contextmanager
def headers_for(target: Target) -> Iterator[None]:
    """Where there is no toolkit, show TVM the wheels' headers in the layout of one."""
    include = _wheels_include() if target.kind == "cuda" and not target.is_emulated else None
    if include is None or _tvm_finds_a_toolkit():
        yield
        return
    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, CUDA_PATH=root):
        folder = Path(root, "targets", f"{platform.machine()}-{platform.system().lower()}")
        folder.mkdir(parents=True)
        (folder / "include").symlink_to(include)
        yield


def _wheels_include() -> Path | None:
    found = (path for folder in sys.path for path in Path(folder).glob("nvidia/cu*/include"))
    whole = (path for path in found if all((path / part).exists() for part in _HEADERS))
    return next((path.resolve() for path in whole), None)


def _tvm_finds_a_toolkit() -> bool:
    try:
        importlib.import_module("tvm.support.nvcc").find_cuda_path()
    except (ImportError, OSError, RuntimeError):
        return False
    return True
