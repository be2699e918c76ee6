"""Import TVM, or say why that cannot be done."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
import sys
from pathlib import Path

from pytest_tvmir.core.errors import UnfitBuild, UsageError
from pytest_tvmir.core.outcome import Versions, is_before_a_release
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.targets import cuda_setup

_ADVICE = "Install the extra [tvm] (pip install apache-tvm), or put your own build on PYTHONPATH."


@functools.cache
def load_tvm() -> Versions:
    # Before TVM: Triton, which CUDA builds of torch load, can clash with an LLVM loaded earlier.
    import torch

    if overlaid := overlay.current():
        try:
            overlay.load()
        except UsageError:
            _require_the_compiler()
            raise
    try:
        import tvm
    except Exception as error:
        _require_the_compiler()
        if isinstance(error, ModuleNotFoundError) and error.name == "tvm":
            raise UsageError(f"TVM is not installed. {_ADVICE}") from None
        raise UsageError(f"TVM cannot be imported: {type(error).__name__}: {error}") from None

    _require_the_compiler()
    version = str(getattr(tvm, "__version__", "of unknown version"))
    path = str((overlaid and overlaid.built) or overlay.installed_package() or tvm.__path__[0])
    release = re.match(r"(\d+)\.(\d+)", version)
    try:
        relax = importlib.import_module("tvm.relax")
    except ImportError as error:
        if error.name != "tvm.relax":
            raise UsageError(f"TVM {version} at {path} cannot be imported: {error}") from None
        relax = None
    if release is None or not hasattr(relax, "build"):
        raise UsageError(
            f"TVM {version} at {path} is too old or incomplete: it has no Relax. "
            f"The oldest release that works is 0.19. {_ADVICE}"
        )
    if not (tvm.get_global_func("target.build.llvm", True) and tvm.runtime.enabled("llvm")):
        raise UnfitBuild(
            f"TVM {version} at {path} was built without LLVM, so it cannot run anything. Set "
            "USE_LLVM to ON, or to the path of llvm-config, in build/config.cmake, and build again"
        )
    cuda_setup.load_runtime(overlay.folder_of_loaded_libraries())
    return Versions(
        tvm=version,
        tvm_path=path,
        torch=str(torch.__version__),
        torch_path=str(Path(torch.__file__).parent),
        release=(int(release[1]), int(release[2])),
        is_main=is_before_a_release(version),
        overlay=str(overlaid.checkout) if overlaid else None,
        is_whole_overlay=bool(overlaid and overlaid.built),
    )


def _require_the_compiler() -> None:
    """If its compiler library does not load, TVM goes on with the runtime and hides the cause."""
    if not getattr(sys.modules.get("tvm.base"), "_RUNTIME_ONLY", False):
        return
    package = overlay.installed_package() or Path()
    folder = overlay.folder_of_loaded_libraries() or package
    compiler = next(
        (path for path in overlay.libraries_in(folder) if "compiler" in path.name), None
    )
    cause = f"{folder} has no libtvm_compiler. Finish the build"
    if os.environ.get("TVM_USE_RUNTIME_LIB") == "1":
        cause = "TVM_USE_RUNTIME_LIB is set. Unset it"
    elif compiler:
        try:
            ctypes.CDLL(str(compiler))
            cause = f"TVM did not load {compiler}"
        except OSError as error:
            cause = f"{compiler} does not load: {error}"
    raise UnfitBuild(f"only TVM's runtime library is loaded, and checks need its compiler: {cause}")
