"""Get the base's answers: from pytest's cache if they are there, and else from its process.

The cache's key has everything that an answer depends on.
"""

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
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

import pytest

import pytest_tvmir
from pytest_tvmir.core.case import Lowering
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.extras.against.patch import Base
from pytest_tvmir.extras.against.protocol import Answer, Question, Start, Task
from pytest_tvmir.extras.against.tracing import Trace
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.checkout import Repository
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER
from pytest_tvmir.snapshot.options import OPTIONS

T = TypeVar("T")
_PROGRAM = "from pytest_tvmir.extras.against.base_process import main; main()"
_OUTPUT_LINES = 20  # A base that does not start shows the end of its output, with the error.
# An answer depends on the versions of these packages.
_PACKAGES = ("apache-tvm-ffi", "ml_dtypes", "numpy", "onnx", "onnxruntime", "torch")
_BASES_TO_KEEP = 4  # More would take more disk, and make it quicker to go back to an old branch.


class BaseSide:
    """The base, as the change's process sees it. Its process starts when it is first needed."""

    def __init__(
        self, start: Start, environment: dict[str, str], folder: Path, cache: Cache
    ) -> None:
        self._start = start
        self._environment = environment
        self._folder = folder
        self._cache = cache
        self._process: subprocess.Popen[bytes] | None = None
        self._output: IO[bytes]
        self._scratch = ""
        self._is_serving = False
        self._loaded: Answer | None = None

    @functools.cached_property
    def at_import(self) -> Trace:
        """Return what runs while the base is loaded. Raise UsageError if it cannot be loaded."""
        return self._cached("", self._wait_until_loaded).trace

    def ask(self, question: Question, circumstances: str | None = None) -> Answer:
        """Ask the base. Cache its answer only if `circumstances` names all that it depends on."""
        return self.ask_during(lambda: None, question, circumstances)[0]

    def ask_during(
        self, work: Callable[[], T], question: Question, circumstances: str | None
    ) -> tuple[Answer, T]:
        """Let the base think while this process does its own side of the question."""
        done = functools.cache(work)  # It runs once, whether or not the answer is in the cache.
        if circumstances is None:
            return self._ask(question, done), done()
        answer = self._cached(f"{question} {circumstances}", lambda: self._ask(question, done))
        return answer, done()

    def survey(
        self, tests: Sequence[str], lowering: Lowering, is_deep: bool, circumstances: str
    ) -> dict[str, Answer]:
        """Ask about several tests at once, and cache the answer for each by itself."""
        keys = {test: f"survey {test} {lowering} {is_deep} {circumstances}" for test in tests}
        answers = {test: self._cache.read(key) for test, key in keys.items()}
        if missing := [test for test, answer in answers.items() if answer is None]:
            whole = self.ask(
                Question(missing[0], Task.SURVEY, missing, lowering=lowering, is_deep=is_deep)
            )
            for test, answer in whole.surveyed.items():
                self._cache.write(keys[test], answer)
                answers[test] = answer
        unknown = Answer(failure="the base cannot import the cases of the test")
        return {test: answer or unknown for test, answer in answers.items()}

    def launch(self) -> None:
        """Start the process, and do not wait for it."""
        if self._process is not None:
            return
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        # The process removes this folder itself, and we do so too in case it has crashed.
        self._scratch = tempfile.mkdtemp(prefix="tvmir-base-")
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            cwd=self._folder,
            env=self._environment,
            start_new_session=True,  # It must outlive a kill of our group, to remove its folder.
        )
        self._send(self._start)

    def stop(self) -> None:
        """Close the stdin of the process, which tells it to clean up and end, and wait for it."""
        process = self._process
        if process is None:
            return
        self._process = self._loaded = None
        self._is_serving = False
        with suppress(OSError), self._output, process:
            pass
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _cached(self, key: str, find: Callable[[], Answer]) -> Answer:
        answer = self._cache.read(key)
        if answer is None:
            answer = find()
            self._cache.write(key, answer)
        return answer

    def _wait_until_loaded(self) -> Answer:
        self.launch()
        if self._loaded is None:
            self._loaded = self._receive()
        return self._loaded

    def _ask(self, question: Question, meanwhile: Callable[[], object]) -> Answer:
        self._wait_until_loaded()
        if not self._is_serving:
            self._receive()  # This answer comes once pytest has collected the tests.
            self._is_serving = True
        self._send(question)
        return self._receive(meanwhile)

    def _send(self, message: Start | Question) -> None:
        assert self._process
        assert self._process.stdin
        with suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _receive(self, meanwhile: Callable[[], object] = lambda: None) -> Answer:
        assert self._process
        assert self._process.stdout
        is_in_a_test = self._is_serving
        answer = None
        try:
            meanwhile()
            with suppress(EOFError, pickle.UnpicklingError):
                answer = pickle.load(self._process.stdout)
        finally:
            if answer is None:  # It has died, or we were interrupted and its answer would be late.
                output = self._last_output()
                self.stop()
        if answer is None and is_in_a_test:
            return Answer(failure="on the base, the test ended the whole process")
        if answer is None:
            answer = Answer(error=f"did not start:\n{output}")
        if answer.error:
            raise UsageError(f"the base, {self._start.base.name}, {answer.error}")
        return answer

    def _last_output(self) -> str:
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-_OUTPUT_LINES:])


class Cache:
    """The answers of one base, each in its own file. With no `root`, nothing is kept."""

    def __init__(self, root: Path | None, base: Base) -> None:
        self._folder = root / _digest(_identity(base)) if root else None

    def read(self, key: str) -> Answer | None:
        if self._folder is None:
            return None
        try:
            return pickle.loads(gzip.decompress(self._path(key).read_bytes()))
        except (OSError, EOFError, zlib.error):  # gzip's checksum also shows a damaged file.
            return None

    def write(self, key: str, answer: Answer) -> None:
        if self._folder is None or answer.failure or not answer.may_be_cached:
            return
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path(key).write_bytes(gzip.compress(pickle.dumps(answer), compresslevel=1))

    def forget_old_bases(self) -> None:
        if self._folder is None:
            return
        with suppress(OSError):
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
    options = config.stash[OPTIONS]
    samples = config.getoption("tvm_sweep_samples")
    return f"{options.settings} {options.timeout} {samples} {_fingerprint(own)}"


def _fingerprint(files: Iterable[Path]) -> str:
    statuses = ((file, file.stat()) for file in sorted(files) if file.is_file())
    return _digest((str(file), each.st_size, each.st_mtime_ns) for file, each in statuses)


def _identity(base: Base) -> Iterable[object]:
    """Yield what every answer of a base depends on."""
    built = base.built or overlay.installed_package()
    assert built is not None
    yield Repository(base.folder).tree(base.commit) if base.commit else None
    if base.commit is None:
        yield _fingerprint(base.folder.rglob("*.py"))
    elif base.built is None:  # The base is the installed TVM with other frontends.
        frontends = built / FRONTENDS_FOLDER
        yield _fingerprint(p for p in built.rglob("*.py") if not p.is_relative_to(frontends))
    libraries = overlay.library_folder(built)
    yield _fingerprint(overlay.libraries_in(libraries) if libraries else ())
    plugin = Path(pytest_tvmir.__file__).parent
    yield _fingerprint(p for p in plugin.rglob("*") if p.suffix in (".py", ".cc", ".h"))
    yield sys.version, platform.node()
    yield sorted(item for item in os.environ.items() if item[0].startswith(("TVM_", "ATEN_")))
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            yield importlib.metadata.version(package)


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:32]
