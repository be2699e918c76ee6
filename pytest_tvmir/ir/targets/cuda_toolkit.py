"""Find a CUDA compiler, in a toolkit or in the wheels that the extra [cuda] installs."""

from __future__ import annotations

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

# One from each wheel. Other packages bring only some, with which valid CUDA would not compile.
_HEADERS = ("cuda_runtime.h", "cccl", "crt")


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
