"""Fork a process that cannot outlive the call, and wait for it to end."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import math
import os
import select
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import IO, NoReturn

from pytest_tvmir.isolation import clock

# macOS has fork, but its system libraries do not survive one.
CAN_FORK = sys.platform == "linux" and hasattr(os, "fork")
_PR_SET_PDEATHSIG = 1
_STACK_BYTES = 256 * 2**20  # TVM's passes recurse, and a thread's default stack may be small.
_POLL_SECONDS = 0.5

Streams = tuple[IO[bytes], IO[bytes]]
"""Files for a child's stdout and stderr."""


class NoChild(Exception):
    """The system refused a process or its thread, so none of the work was done."""


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def fork_and_wait(work: Callable[[], None], streams: Streams, deadline: float | None) -> int | None:
    """The exit code, negative for a signal, or None if the deadline came first."""
    parent, pid = os.getpid(), None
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
    while (left := math.inf if deadline is None else deadline - clock.now()) > 0:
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
