"""Record which of TVM's Python runs, in this process and in its forks.

coverage.py would lose what a fork has seen when it crashes, and is slow to start in each fork.
Here each function is appended to a shared file as soon as it is first called.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import IO, Any

from pytest_tvmir.modes.against.changed_code import Call


@dataclass
class Trace:
    calls: set[Call] = field(default_factory=set)
    lines: set[tuple[str, int]] = field(default_factory=set)

    def __or__(self, other: Trace) -> Trace:
        return Trace(self.calls | other.calls, self.lines | other.lines)


class Tracer:
    def __init__(self, packages: Sequence[Path], by_line: Collection[Call] = ()) -> None:
        """`packages` are the folders `tvm` in use. Lines are traced only in `by_line`."""
        self._roots = tuple(f"{package}{os.sep}" for package in packages)
        self.by_line = set(by_line)
        self._log: IO[bytes] | None = None
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._paths: dict[str, str] = {}

    @contextmanager
    def tracing(self) -> Iterator[None]:
        earlier = sys.gettrace(), threading.gettrace()
        with tempfile.TemporaryFile(buffering=0) as self._log:
            self._seen = {}
            threading.settrace(self._on_call)  # A fork does its work on a new thread.
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(earlier[0])
                threading.settrace(earlier[1])
                self._log = None

    def take(self) -> Trace:
        """Give what has run since `tracing` began, or since the last call of this."""
        trace, self._seen = Trace(), {}
        if self._log:
            self._log.seek(0)
            for entry in map(json.loads, self._log.read().splitlines()):
                if len(entry) == len(Call._fields):
                    trace.calls.add(Call(*entry))
                else:
                    trace.lines.add(tuple(entry))
            self._log.seek(0)
            self._log.truncate()
        return trace

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(self._roots):
            return None
        key = code.co_filename, code.co_firstlineno, code.co_name
        if key not in self._seen:
            root = next(filter(code.co_filename.startswith, self._roots))
            path = code.co_filename.removeprefix(root).replace(os.sep, "/")
            self._paths[code.co_filename] = path
            self._write(call := Call(path, *key[1:]))
            self._seen[key] = self._on_line if call in self.by_line else None
        return self._seen[key]

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if (line := (self._paths[frame.f_code.co_filename], frame.f_lineno)) not in self._seen:
            self._seen[line] = None
            self._write(line)
        return self._on_line

    def _write(self, entry: tuple[Any, ...]) -> None:
        if self._log:  # A thread that a test has started may outlive the trace.
            self._log.write(f"{json.dumps(entry)}\n".encode())
