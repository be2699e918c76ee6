"""CUDA's shared libraries, looked at without starting CUDA in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path

_DRIVER = "libcuda.so.1"
_NOT_INITIALIZED = 3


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
