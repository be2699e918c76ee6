"""Run a function in a fork that cannot outlive the call, and bring back its result or its death."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import math
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from pytest_tvmir.core.errors import Classified, PluginError
from pytest_tvmir.process import clock

# macOS has fork, but its system libraries do not survive one.
CAN_FORK = sys.platform == "linux" and hasattr(os, "fork")
_PR_SET_PDEATHSIG = 1
_STACK_BYTES = 256 * 2**20  # TVM's passes recurse, and a thread's default stack may be small.
_POLL_SECONDS = 0.5  # The clock may have been stopped or resumed since the last look at it.
Streams = tuple[IO[bytes], IO[bytes]]
"""Files for a child's stdout and stderr."""
_MOST_STALE_BYTES = 32 * 2**20  # A mailbox is in memory, so it is rewritten past this size.
Report = Callable[[str, Any], None]
"""A child calls this with a topic and its new value."""
_ANSWER = "answer"


@dataclass(eq=False)
class ChildDied(Exception):
    """The child ended without an answer."""

    exit_code: int | None
    """It is negative for a signal, and None if the child was killed at the deadline."""
    stderr: str


class NoChild(Exception):
    """The system refused a process or its thread, so none of the work was done."""


def run_in_child(
    work: Callable[[Report], Any], on_report: Report, deadline: float | None, quiet: bool = False
) -> Any:
    """Give what `work` returns. Its last report on each topic reaches `on_report`, even if it dies.

    Nothing is read until the child has gone, so it never waits for this process.
    """
    with scratch_file() as file, scratch_file() as stdout, scratch_file() as stderr:
        mailbox = Mailbox(file)
        exit_code = _fork_and_wait(lambda: _answer(work, mailbox), (stdout, stderr), deadline)
        reports = mailbox.read()
        printed, complaints = _text_of(stdout), _text_of(stderr)
    if not quiet:  # pytest's capsys sees only what goes through Python's streams.
        sys.stdout.write(printed)
    answer = reports.pop(_ANSWER, None)
    for topic, value in reports.items():
        on_report(topic, value)
    if answer is None:
        raise ChildDied(exit_code, complaints)
    if not quiet:
        sys.stderr.write(complaints)
    result, error = answer
    if error is not None:
        raise error
    return result


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _answer(work: Callable[[Report], Any], mailbox: Mailbox) -> None:
    answer: tuple[Any, Exception | None]
    try:
        answer = work(mailbox.write), None
    except Classified as error:
        answer = None, error
    except BaseException as error:  # It may not be picklable.
        answer = None, PluginError.caused_by(error)
    flush_streams()
    mailbox.write(_ANSWER, answer)


class Mailbox:
    """The latest value on each topic, in a file that outlives the process that writes it.

    It appends, so that a writer that is killed halfway leaves the value before.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._latest: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}

    def write(self, topic: str, value: Any) -> None:
        self._latest[topic] = value
        self._append(topic)
        if self._file.tell() > sum(self._sizes.values()) + _MOST_STALE_BYTES:
            self._file.seek(0)
            self._file.truncate()
            for kept in self._latest:
                self._append(kept)
        self._file.flush()

    def _append(self, topic: str) -> None:
        start = self._file.tell()
        pickle.dump((topic, self._latest[topic]), self._file, protocol=5)  # It copies no array.
        self._sizes[topic] = self._file.tell() - start

    def read(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        self._file.seek(0)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # The last may be cut short.
            while True:
                topic, value = pickle.load(self._file)
                values[topic] = value
        return values


def scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # In memory, so that a full disk does not look like a crash.
        return open(os.memfd_create("tvmir"), "w+b")
    return tempfile.TemporaryFile()


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _fork_and_wait(
    work: Callable[[], None], streams: Streams, deadline: float | None
) -> int | None:
    """Give the exit code, which is negative for a signal, or None if the deadline came first."""
    parent = os.getpid()
    pid = None
    # The child's end closes as it exits. It writes there only to say why it cannot start.
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    with open(reader, "rb", 0) as our_end, open(writer, "wb", 0) as childs_end:
        hangup = select.poll()
        hangup.register(reader)
        flush_streams()
        try:
            if (pid := _fork()) == 0:
                _child(work, streams, childs_end, parent)
            childs_end.close()
            is_in_time = _exits_in_time(pid, hangup, deadline)
        finally:
            exit_code = _end(pid) if pid else None
            clock.resume()  # The child may have died with the clock stopped.
        if refusal := our_end.read():
            raise NoChild(refusal.decode())
    return exit_code if is_in_time else None


def end_with_parent() -> None:
    libc().prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    libc().fflush(None)


def _fork() -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About threads, which `_child` allows for.
            return os.fork()
    except OSError as error:
        raise NoChild(error.strerror or str(error)) from None


def _exits_in_time(pid: int, hangup: select.poll, deadline: float | None) -> bool:
    if deadline is None:
        deadline = math.inf
    while (left := deadline - clock.now()) > 0:
        if hangup.poll(1000 * min(left, _POLL_SECONDS)):
            return True
        # A process that the child started may hold the pipe open after the child has died.
        try:
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return True
        except ChildProcessError:
            return True
    return False


def _end(pid: int) -> int:
    for kill in (os.kill, os.killpg):  # The group holds any compiler that the child started.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # SIGCHLD is ignored, or its handler took the status.
        return 0


def _child(work: Callable[[], None], streams: Streams, pipe: IO[bytes], parent: int) -> NoReturn:
    def work_and_exit() -> NoReturn:
        threading.stack_size(0)
        work()
        os._exit(0)

    try:
        os.setpgid(0, 0)
        end_with_parent()
        if os.getppid() == parent:
            _prepare_to_crash(streams)
            gc.freeze()  # Freeing an inherited onnxruntime session would segfault.
            # Thread pools belong to a thread, and those of this one lost their workers in the fork.
            threading.stack_size(_STACK_BYTES)
            thread = threading.Thread(target=work_and_exit)
            thread.start()
            thread.join()
    except (OSError, RuntimeError) as error:
        pipe.write(str(error).encode())
    finally:
        os._exit(0)


def _prepare_to_crash(streams: Streams) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), number)
    sys.stdout, sys.stderr = (
        open(number, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        for number in (1, 2)
    )
    faulthandler.enable(2, all_threads=False)  # pytest's own writes to the terminal.
