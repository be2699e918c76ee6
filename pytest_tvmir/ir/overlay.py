"""Load a TVM checkout's Python frontends in place of the installed ones."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_tvmir.core.errors import UsageError

PACKAGE = "tvm.relax.frontend"
FOLDER = Path("python/tvm/relax/frontend")

_rewrite: Callable[[str, ast.Module], ast.Module] | None = None


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    """Leaves no bytecode in the checkout, and cannot miss an edit within one second."""

    def get_code(self, fullname: str) -> Any:
        tree = ast.parse(self.get_data(self.path), self.path)
        return compile(
            _rewrite(self.path, tree) if _rewrite else tree, self.path, "exec", dont_inherit=True
        )


class _Finder:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not _is_overlaid(name):
            return None
        places = [str((self.checkout / FOLDER).parent)] if name == PACKAGE else path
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


def in_frontend(name: str) -> Any:
    """Looked up at each use, since --tvm-against has two copies of the package."""
    return pkgutil.resolve_name(f"{PACKAGE}.{name}")


def rewrite_with(rewrite: Callable[[str, ast.Module], ast.Module]) -> None:
    """Have the syntax of each file that is loaded from now on go through a function."""
    global _rewrite
    _rewrite = rewrite


class OtherCheckout:
    """A second copy of the frontends, which takes the overlay's place for a while."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._modules = folder, dict[str, Any]()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        finder = next(finder for finder in sys.meta_path if isinstance(finder, _Finder))
        usual, finder.checkout = finder.checkout, self.folder
        modules = _exchange(self._modules)
        try:
            yield
        finally:
            finder.checkout, self._modules = usual, _exchange(modules)


def _exchange(modules: dict[str, Any]) -> dict[str, Any]:
    earlier = {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(PACKAGE)
    }
    sys.modules.update(modules)
    if PACKAGE in modules:
        vars(sys.modules["tvm.relax"])["frontend"] = modules[PACKAGE]
    return earlier


def install(folder: Path) -> None:
    if not (folder / FOLDER).is_dir():
        raise UsageError(f"{folder} is not a TVM checkout: it has no {FOLDER.as_posix()}")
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
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(folder / FOLDER)]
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
