"""Import TVM, or say why that cannot be done."""

from __future__ import annotations

import functools
import importlib
import re
from pathlib import Path

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.core.records import Versions
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.targets import cuda_driver

_ADVICE = "Install the extra [tvm] (pip install apache-tvm), or put your own build on PYTHONPATH."


@functools.cache
def load_tvm() -> Versions:
    # Before TVM: Triton, which CUDA builds of torch load, can clash with an LLVM loaded earlier.
    import torch

    if overlaid := overlay.current():
        overlay.load()
    try:
        import tvm
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tvm":
            raise UsageError(f"TVM is not installed. {_ADVICE}") from None
        raise UsageError(f"TVM cannot be imported: {type(error).__name__}: {error}") from None

    version = str(getattr(tvm, "__version__", "of unknown version"))
    path = str((overlaid and overlaid.built) or next(iter(tvm.__path__)))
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
    cuda_driver.load_runtime(Path(path))
    return Versions(
        tvm=version,
        tvm_path=path,
        torch=str(torch.__version__),
        torch_path=str(Path(torch.__file__).parent),
        release=(int(release[1]), int(release[2])),
        is_main="dev" in version,
        overlay=str(overlaid.checkout) if overlaid else None,
        is_whole_overlay=bool(overlaid and overlaid.built),
    )
