"""Load a TVM checkout's Python in place of the installed one: its frontends, or all of it."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
import traceback
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_tvmir.core.errors import Misfit, UsageError
from pytest_tvmir.core.tracebacks import Attempt

FRONTENDS = "tvm.relax.frontend"
PACKAGE_FOLDER = Path("python/tvm")
FRONTENDS_FOLDER = Path("relax/frontend")
_ADVICE = (
    "Unless that is a typo, install the release of apache-tvm that is nearest to the checkout "
    "(`git describe --tags` names it), or build the checkout."
)


class _UncachedLoader(importlib.machinery.SourceFileLoader):
    """It leaves no bytecode in the checkout, and cannot miss an edit within one second."""

    def get_code(self, fullname: str) -> Any:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


@dataclass(frozen=True)
class Overlay:
    """It is an import finder for the modules that it covers."""

    package: Path
    """The folder `tvm` that the Python comes from."""
    built: Path | None = None
    """If all of the Python is covered, this is the folder `tvm` whose libraries it runs on."""

    @property
    def checkout(self) -> Path:
        is_in_a_checkout = self.package.parent.name == PACKAGE_FOLDER.parent.name
        return self.package.parents[1] if is_in_a_checkout else self.package.parent

    @property
    def folder(self) -> Path:
        return self.package if self.built else self.package / FRONTENDS_FOLDER

    def covers(self, module: str) -> bool:
        root = "tvm" if self.built else FRONTENDS
        return module == root or module.startswith(f"{root}.")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not self.covers(name):
            return None
        if name == "tvm._version":  # A build writes this file, so it goes with the libraries.
            path = [str(self.built)]
        elif not self.covers(name.rpartition(".")[0]):
            path = [str(self.folder.parent)]
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None and self.built:  # TVMScript has a finder of its own for some modules.
            return None
        if spec is None:  # An editable install's finder must not supply its own.
            raise ModuleNotFoundError(f"the overlay has no module {name}", name=name)
        if spec.origin and spec.origin.endswith(".py"):
            spec.loader = _UncachedLoader(name, spec.origin)
        return spec


def current() -> Overlay | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, Overlay)), None)


def checkout_around(folder: Path) -> Path | None:
    places = (folder, *folder.parents)
    return next((p for p in places if (p / PACKAGE_FOLDER / FRONTENDS_FOLDER).is_dir()), None)


def of_checkout(checkout: Path) -> Overlay:
    if not (checkout / PACKAGE_FOLDER / FRONTENDS_FOLDER).is_dir():
        lacking = (PACKAGE_FOLDER / FRONTENDS_FOLDER).as_posix()
        raise UsageError(f"{checkout} is not a TVM checkout: it has no {lacking}")
    return Overlay(checkout / PACKAGE_FOLDER)


def install(overlay: Overlay) -> None:
    if current() == overlay:
        return
    if overlay.built and "tvm" in sys.modules:
        if Path(sys.modules["tvm"].__path__[0]).resolve() != overlay.package.resolve():
            raise UsageError(
                "a plugin has imported TVM before the checkout's Python could take its place. "
                f"Turn that plugin off, or put {overlay.package.parent} on PYTHONPATH"
            )
    else:
        for name in list(filter(overlay.covers, sys.modules)):  # Another plugin has imported TVM.
            del sys.modules[name]
    if overlay.built and (libraries := library_folder(overlay.built)):
        if overlay.built != overlay.package or "TVM_LIBRARY_PATH" in os.environ:
            os.environ["TVM_LIBRARY_PATH"] = str(libraries)
        sys.path.insert(0, str(overlay.package.parent))  # The worker process goes by this.
    sys.meta_path.insert(0, overlay)


def installed_package() -> Path | None:
    """Find the folder `tvm` that comes with the libraries in use, without importing it."""
    if (overlay := current()) and overlay.built:
        return overlay.built
    spec = importlib.util.find_spec("tvm")
    return Path(spec.origin).parent if spec and spec.origin else None


def library_folder(package: Path) -> Path | None:
    """Look where a wheel has its libraries, and where a build of a checkout puts them."""
    root = package.parent.parent
    places = [package / "lib", root / "build/lib", root / "build", root / "lib", package]
    if package == installed_package() and (chosen := os.environ.get("TVM_LIBRARY_PATH")):
        places.insert(0, Path(chosen))
    return next((place for place in places if libraries_in(place)), None)


def folder_of_loaded_libraries() -> Path | None:
    """Ask TVM. An editable install has a second copy of them, and loading both aborts."""
    loaded = getattr(sys.modules.get("tvm.base"), "_LOADED_LIBS", {})
    return Path(loaded["tvm_runtime"]._name).parent if "tvm_runtime" in loaded else None


def libraries_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*tvm*") if p.suffix in (".so", ".dylib", ".dll"))


def in_frontend(name: str) -> Any:
    """Import on use, since each frontend needs its own framework."""
    return pkgutil.resolve_name(f"{FRONTENDS}.{name}")


def load() -> None:
    """Import the frontends now, so that a checkout that does not fit is one error and not many."""
    for name in ("tvm", FRONTENDS, *(f"{FRONTENDS}.{n}" for n in ("torch", "onnx", "tflite"))):
        with Attempt() as attempt:
            importlib.import_module(name)
        error = attempt.error
        if error is None or getattr(error, "name", None) in ("tvm", "onnx", name):
            continue
        frames = traceback.extract_tb(error.__traceback__)
        places = [f" at {f.filename}:{f.lineno}" for f in frames if f.filename[0] != "<"]
        what = f"{error!r}{''.join(places[-1:])}"
        if isinstance(error, SyntaxError | NameError):
            raise UsageError(f"the checkout has a mistake: {what}")
        raise mismatch(error) or Misfit(
            f"mismatch of checkout and installed TVM: {name} does not import: {what}. {_ADVICE}"
        )


def mismatch(error: BaseException) -> Misfit | None:
    """Give the error to raise instead, if the checkout asked this TVM for something it lacks."""
    overlay = current()
    if overlay is None or not isinstance(error, AttributeError | ImportError):
        return None
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(overlay.folder)]
    owner = _module_asked(error)
    # The libraries fill each module `_ffi_api` with their functions.
    is_installed = owner.endswith("._ffi_api") or not overlay.covers(owner)
    if owner.partition(".")[0] != "tvm" or not is_installed or not own:
        return None
    if frames[-1] != own[-1] and frames[-1].name != "__getattr__":  # The installed code asked.
        return None
    return Misfit(
        f"mismatch of checkout and installed TVM: {own[-1].filename}:{own[-1].lineno} asks for "
        f"what this TVM lacks ({error}). {_ADVICE}"
    )


def _module_asked(error: AttributeError | ImportError) -> str:
    if isinstance(error, ImportError):
        return error.name or ""
    return error.obj.__name__ if isinstance(error.obj, types.ModuleType) else ""
