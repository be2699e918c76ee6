"""Record which of TVM's Python runs, in this process and in its forks.

coverage.py would lose what a fork has seen when it crashes, and is slow to start in each fork.
Here each function is appended to a shared file as soon as it is first called.
"""

from __future__ import annotations

import functools
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import IO, Any, NamedTuple

from pytest_tvmir.check.running.installation import load_tvm
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir.overlay import in_frontend, installed_package
from pytest_tvmir.process.quiet import one_collection, tamed_warnings

# The functions that give an importer's table of converters, each with its module or class.
CONVERTER_TABLES = {
    "onnx.onnx_frontend": "_get_convert_map",
    "torch.exported_program_translator.ExportedProgramImporter": "create_convert_map",
    "torch.fx_translator.TorchFXImporter": "create_convert_map",
}


class FunctionId(NamedTuple):
    """A function that ran, as its code object names it."""

    file: str
    """The path in the package."""
    first_line: int
    name: str


@dataclass
class Trace:
    calls: set[FunctionId] = field(default_factory=set)
    lines: set[tuple[str, int]] = field(default_factory=set)
    operators: set[str] = field(default_factory=set)
    """The keys that an importer looked up in its table, and the Relax operators that it made."""

    def __or__(self, other: Trace) -> Trace:
        return Trace(
            self.calls | other.calls, self.lines | other.lines, self.operators | other.operators
        )


class Tracer:
    def __init__(self, package: Path, by_line: Collection[FunctionId] = ()) -> None:
        """Trace one side's folder `tvm` and the installed one. Note lines only in `by_line`."""
        folders = package, installed_package()
        self._roots = tuple(f"{folder}{os.sep}" for folder in folders if folder)
        self.by_line = set(by_line)
        self._log: IO[bytes] | None = None
        self._seen: dict[tuple[Any, ...], Any] = {}
        """The lines in the log, and the functions there, each with its tracer of lines if any."""
        self._paths: dict[str, str] = {}

    def load_tvm(self) -> Trace:
        """Import TVM and make its tables. Give what ran, which no single case has asked for."""
        with tamed_warnings(), one_collection():
            import torch  # It is not TVM's, and would be slow to trace.

            _leave_untraced(torch.export, "export")
            _leave_untraced(torch.export.ExportedProgram, "run_decompositions")
            with self.tracing():
                load_tvm()
                for owner, function in CONVERTER_TABLES.items():
                    with Attempt():  # The frontend's framework may be missing.
                        self._watch_table(in_frontend(owner), function)
                return self.take()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        earlier = sys.gettrace()
        earlier_in_threads = threading.gettrace()
        with tempfile.TemporaryFile(buffering=0) as self._log:
            self._seen = {}
            threading.settrace(self._on_call)  # A fork does its work on a new thread.
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(earlier)
                threading.settrace(earlier_in_threads)
                self._log = None

    def take(self) -> Trace:
        """Give what has run since `tracing` began, or since the last call of this."""
        trace = Trace()
        self._seen = {}
        if self._log is None:
            return trace
        self._log.seek(0)
        for kind, *entry in map(json.loads, self._log.read().splitlines()):
            if kind == "call":
                trace.calls.add(FunctionId(*entry))
            elif kind == "line":
                trace.lines.add(tuple(entry))
            else:
                trace.operators.update(entry)
        self._log.seek(0)
        self._log.truncate()
        return trace

    def note_operators(self, *operators: str) -> None:
        self._write("operators", *operators)

    def _watch_table(self, owner: Any, function: str) -> None:
        """Have an importer's table note each operator that is looked up, and make it once."""
        create = getattr(owner, function)

        @functools.wraps(create)
        def create_watched(*importer: Any) -> _WatchedTable:
            return _WatchedTable(create(*importer), self.note_operators)

        setattr(owner, function, create_watched)
        if isinstance(owner, type):
            owner()  # An importer makes its table as it is constructed.
        else:
            create()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(self._roots):
            return None
        key = code.co_filename, code.co_firstlineno, code.co_name
        if key not in self._seen:
            root = next(filter(code.co_filename.startswith, self._roots))
            path = code.co_filename.removeprefix(root).replace(os.sep, "/")
            self._paths[code.co_filename] = path
            call = FunctionId(path, code.co_firstlineno, code.co_name)
            self._write("call", *call)
            self._seen[key] = self._on_line if call in self.by_line else None
        return self._seen[key]

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        line = self._paths[frame.f_code.co_filename], frame.f_lineno
        if line not in self._seen:
            self._seen[line] = None
            self._write("line", *line)
        return self._on_line

    def _write(self, *entry: object) -> None:
        if self._log:  # A thread that a test has started may outlive the trace.
            self._log.write(f"{json.dumps(entry)}\n".encode())


def _leave_untraced(owner: Any, name: str) -> None:
    """Exempt a function that calls none of TVM's Python. Tracing would double its time."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def untraced(*args: Any, **kwargs: Any) -> Any:
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return function(*args, **kwargs)
        finally:
            sys.settrace(tracer)

    setattr(owner, name, untraced)


class _WatchedTable(dict[Any, Any]):
    """Reports each key that is looked up, whether or not it is there. A key may be a class."""

    def __init__(self, table: dict[Any, Any], report: Callable[[str], None]) -> None:
        super().__init__(table)
        self._report = report

    def __contains__(self, key: object) -> bool:
        self._report(str(getattr(key, "__name__", key)))
        return super().__contains__(key)

    def __getitem__(self, key: Any) -> Any:
        self._report(str(getattr(key, "__name__", key)))
        return super().__getitem__(key)
