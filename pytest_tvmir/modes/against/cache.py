"""Keep the base's answers between runs, under a key of everything that they depend on."""

from __future__ import annotations

import functools
import gzip
import hashlib
import importlib.metadata
import inspect
import os
import pickle
import platform
import shutil
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pytest

import pytest_tvmir
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.git import Repository
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER
from pytest_tvmir.modes.against.patch import Base
from pytest_tvmir.modes.against.protocol import Answer
from pytest_tvmir.session.options import OPTIONS

_PACKAGES = ("apache-tvm-ffi", "ml_dtypes", "numpy", "onnx", "onnxruntime", "torch")
_BASES_TO_KEEP = 4


class Cache:
    def __init__(self, root: Path | None, base: Base) -> None:
        """With no `root`, nothing is kept."""
        self._folder = root and root / _digest(_identity(base))

    def read(self, key: str) -> Answer | None:
        # gzip has a checksum, so a file that is cut short or damaged raises one of these.
        with suppress(OSError, EOFError, zlib.error):
            if self._folder:
                answer: Answer = pickle.loads(gzip.decompress(self._path(key).read_bytes()))
                return answer
        return None

    def write(self, key: str, answer: Answer) -> None:
        with suppress(OSError):
            if self._folder and answer.may_be_cached and not answer.failure:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._path(key).write_bytes(gzip.compress(pickle.dumps(answer), compresslevel=1))

    def forget_old_bases(self) -> None:
        with suppress(OSError):
            if self._folder:
                self._folder.mkdir(exist_ok=True)
                self._folder.touch()
                by_age = sorted(self._folder.parent.iterdir(), key=os.path.getmtime, reverse=True)
                for folder in by_age[_BASES_TO_KEEP:]:
                    shutil.rmtree(folder, ignore_errors=True)

    def _path(self, key: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{_digest([key])}.gz"


@functools.cache
def circumstances(config: pytest.Config) -> str:
    """Describe what a sweep's answers depend on. A conftest or a plugin may patch a frontend."""
    modules = filter(inspect.ismodule, config.pluginmanager.get_plugins())
    files = (Path(getattr(module, "__file__", None) or "") for module in modules)
    # xdist's own modules differ between its workers and a run without it.
    own = (file for file in files if "xdist" not in file.parts)
    options, samples = config.stash[OPTIONS], config.getoption("tvm_sweep_samples")
    return f"{options.settings} {options.timeout} {samples} {fingerprint(own)}"


def fingerprint(files: Iterable[Path]) -> str:
    statuses = ((file, file.stat()) for file in sorted(files) if file.is_file())
    return _digest((str(file), each.st_size, each.st_mtime_ns) for file, each in statuses)


def _identity(base: Base) -> Iterable[object]:
    built = base.built or overlay.installed_package()
    assert built is not None
    yield Repository(base.folder).tree(base.commit) if base.commit else None
    if base.commit is None:
        yield fingerprint(base.folder.rglob("*.py"))
    elif base.built is None:  # The base is the installed TVM with other frontends.
        frontends = built / FRONTENDS_FOLDER
        yield fingerprint(p for p in built.rglob("*.py") if not p.is_relative_to(frontends))
    libraries = overlay.library_folder(built)
    yield fingerprint(overlay.libraries_in(libraries) if libraries else ())
    plugin = Path(pytest_tvmir.__file__).parent
    yield fingerprint(p for p in plugin.rglob("*") if p.suffix in (".py", ".cc", ".h"))
    yield sys.version, platform.node()
    yield sorted(item for item in os.environ.items() if item[0].startswith(("TVM_", "ATEN_")))
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            yield importlib.metadata.version(package)


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:32]
