"""Run a function in a forked child that cannot outlive the call."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NoReturn

from pytest_tvmir.errors import CheckError, UsageError

# macOS has fork, but its system libraries do not survive one.
CAN_FORK = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_STACK_BYTES = 256 * 2**20  # TVM's passes recurse, and a thread's default stack may be small.
_POLL_SECONDS = 0.5

Report = Callable[[Any], None]


@dataclass(frozen=True)
class Death(Exception):
    """The child ended without an answer."""

    exit_code: int | None
    """Negative for a signal, None if it was killed at the deadline."""
    stderr: str


def run_in_child(
    work: Callable[[Report], Any], on_report: Report, deadline: float | None, quiet: bool = False
) -> Any:
    """Give what `work` returns. What it reports on the way reaches `on_report`, even if it dies."""
    reader, writer = Pipe(duplex=False)
    with reader, writer, tempfile.TemporaryFile() as stderr:
        _flush()
        parent = os.getpid()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About threads, which `_child` allows for.
            pid = os.fork()
        if pid == 0:
            _child(work, writer, stderr, parent)
        try:
            writer.close()
            tag, answer = _listen(reader, pid, on_report, deadline)
        finally:
            exit_code = _end(pid)
        stderr.seek(0)
        output = stderr.read().decode(errors="replace")
    if tag in ("died", "late"):
        raise Death(exit_code if tag == "died" else None, output)
    if not quiet:
        sys.stderr.write(output)
    if tag == "raised":
        raise answer
    return answer


def _listen(
    reader: Connection, pid: int, on_report: Report, deadline: float | None
) -> tuple[str, Any]:
    while deadline is None or time.monotonic() < deadline:
        wait = (
            _POLL_SECONDS if deadline is None else min(_POLL_SECONDS, deadline - time.monotonic())
        )
        if not reader.poll(max(wait, 0)):
            # A process that the child started may hold the pipe open after the child has died.
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) and not reader.poll():
                return "died", None
            continue
        try:
            tag, value = reader.recv()
        except (EOFError, OSError):
            return "died", None
        if tag != "report":
            return tag, value
        on_report(value)
    return "late", None


def _end(pid: int) -> int:
    for kill in (os.kill, os.killpg):  # The group holds any compiler that the child started.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _child(
    work: Callable[[Report], Any], writer: Connection, stderr: IO[bytes], parent: int
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() == parent:
            _prepare_to_crash(stderr)
            gc.freeze()  # Freeing an inherited onnxruntime session would segfault.
            # Thread pools belong to a thread, and those of this one lost their workers in the fork.
            threading.stack_size(_STACK_BYTES)
            thread = threading.Thread(target=_answer, args=(work, writer))
            thread.start()
            threading.stack_size(0)
            thread.join()
    finally:
        os._exit(0)


def _prepare_to_crash(stderr: IO[bytes]) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(stderr.fileno(), 2)
    sys.stderr = open(2, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
    faulthandler.enable(2, all_threads=False)  # pytest's own writes to the terminal.


def _answer(work: Callable[[Report], Any], writer: Connection) -> None:
    try:
        answer = "returned", work(lambda value: _send(writer, ("report", value)))
    except (CheckError, UsageError) as error:
        answer = "raised", error
    except BaseException:
        answer = "raised", RuntimeError(f"in a child process:\n{traceback.format_exc()}")
    _flush()
    _send(writer, answer)


def _send(writer: Connection, message: Any) -> None:
    writer.send_bytes(pickle.dumps(message))  # `send` would put torch's tensors in shared memory.


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
