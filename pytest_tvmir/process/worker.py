"""A process that starts afresh, for work that a fork cannot do. It is replaced after a crash.

A fork cannot use CUDA once its parent has, and some systems have no fork. Forks of this process
share the worker, since only one of them is awake at a time.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

from pytest_tvmir.core.errors import ServerError
from pytest_tvmir.core.tracebacks import Raised
from pytest_tvmir.process import clock
from pytest_tvmir.process.fork import ChildDied, NoChild

_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._output: IO[bytes]
        self._owner = 0

    def call(
        self, function: Callable[..., Any], arguments: Sequence[Any], deadline: float | None
    ) -> tuple[Any, Raised | None]:
        """Give the result, or what was raised. All of it is pickled. A crash raises ChildDied."""
        process, is_overdue = self._running(), threading.Event()
        assert process.stdin
        assert process.stdout

        def give_up() -> None:
            is_overdue.set()
            _kill(process)

        timer = threading.Timer(deadline - clock.now() if deadline else 0, give_up)
        try:
            if deadline:
                timer.start()
            pickle.dump((function, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            exit_code, output = process.wait(), self._take_output()  # In a fork, the code is 0.
            self.stop()
            raise ChildDied(None if is_overdue.is_set() else exit_code, output) from None
        except BaseException:
            self.stop()
            raise
        finally:
            timer.cancel()
        sys.stderr.write(self._take_output())
        if isinstance(answer[1], Exception):
            raise answer[1]
        return answer

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            _kill(process)
            with suppress(OSError), self._output, process:
                pass  # This closes the pipes, and waits.

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process and self._owner == os.getpid() and self._process.poll() is not None:
            self.stop()  # A fork has stopped it.
        if self._process is None:
            self._owner, self._output = os.getpid(), tempfile.TemporaryFile()  # noqa: SIM115
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._output,
                    env={
                        **os.environ,
                        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    },
                )
            except OSError as error:
                self._output.close()
                raise NoChild(error.strerror or str(error)) from None
        return self._process

    def _take_output(self) -> str:
        self._output.seek(0)
        text = self._output.read().decode(errors="replace")
        self._output.seek(0)
        self._output.truncate()
        return text


WORKER = Worker()
atexit.register(WORKER.stop)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # `process.kill` would do nothing in a fork.
        with suppress(OSError):
            os.kill(process.pid, _KILL)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the work prints must not get among the answers.
    faulthandler.enable(all_threads=False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent, which stops this.
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    questions = open(0, "rb")  # noqa: SIM115
    while questions.peek():
        answer: tuple[Any, Raised | Exception | None]
        try:
            function, arguments = pickle.load(questions)
            answer = function(*arguments), None
        except (ServerError, ChildDied) as error:
            answer = None, error.with_traceback(None)
        except Exception as error:
            answer = None, Raised.of(error)
        sys.stdout.flush()
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer  # An error's context may hold the session of a server that others wait for.


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)
