"""Load a TVM checkout's Python frontends in place of the installed ones."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from pytest_tvmir.core.errors import UsageError

PACKAGE = "tvm.relax.frontend"
_FOLDER = Path("python/tvm/relax/frontend")


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    """Leaves no bytecode in the checkout, and cannot miss an edit within one second."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not _is_overlaid(name):
            return None
        places = [str((self.checkout / _FOLDER).parent)] if name == PACKAGE else path
        spec = importlib.machinery.PathFinder.find_spec(name, places)
        if spec is None:  # An editable install's finder must not supply its own.
            raise ModuleNotFoundError(f"the overlay has no module {name}", name=name)
        if spec.origin and spec.origin.endswith(".py"):
            spec.loader = _UncachedLoader(name, spec.origin)
        return spec


def _is_overlaid(name: str) -> bool:
    return name == PACKAGE or name.startswith(f"{PACKAGE}.")


def checkout() -> Path | None:
    return next((finder.checkout for finder in sys.meta_path if isinstance(finder, _Finder)), None)


def install(folder: Path) -> None:
    if not (folder / _FOLDER).is_dir():
        raise UsageError(f"{folder} is not a TVM checkout: it has no {_FOLDER.as_posix()}")
    if checkout() == folder:
        return
    sys.meta_path.insert(0, _Finder(folder))
    for name in list(filter(_is_overlaid, sys.modules)):  # Another plugin has imported TVM.
        del sys.modules[name]


def load() -> None:
    """Import the frontends now, so that a checkout that does not fit is one error and not many."""
    for name in ("tvm", PACKAGE, *(f"{PACKAGE}.{n}" for n in ("torch", "onnx", "tflite"))):
        try:
            importlib.import_module(name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name in ("tvm", "onnx", name):
                continue
            frames = traceback.extract_tb(error.__traceback__)
            place = "".join(
                [f" at {f.filename}:{f.lineno}" for f in frames if f.filename[0] != "<"][-1:]
            )
            if isinstance(error, SyntaxError | NameError):
                raise UsageError(f"the checkout has a mistake: {error!r}{place}") from None
            raise mismatch(error) or UsageError(
                f"mismatch of checkout and installed TVM: {name} does not import: {error!r}{place}"
            ) from None


def mismatch(error: BaseException) -> UsageError | None:
    """The error to raise instead, if the checkout asked this TVM for something that it lacks."""
    folder = checkout()
    if folder is None or not isinstance(error, AttributeError | ImportError):
        return None
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")
    ]
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(folder / _FOLDER)]
    owner = _module_asked(error)
    if owner.partition(".")[0] != "tvm" or _is_overlaid(owner) or not ours:
        return None
    if frames[-1] != ours[-1] and frames[-1].name != "__getattr__":  # TVM's own code asked.
        return None
    return UsageError(
        f"mismatch of checkout and installed TVM: {ours[-1].filename}:{ours[-1].lineno} asks for "
        f"what this TVM lacks ({error}). Unless that is a typo, overlay the release nearest to "
        "the checkout, or build the checkout."
    )


def _module_asked(error: AttributeError | ImportError) -> str:
    if isinstance(error, ImportError):
        return error.name or ""
    return error.obj.__name__ if isinstance(error.obj, types.ModuleType) else ""
