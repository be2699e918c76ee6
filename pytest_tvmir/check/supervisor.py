"""Keep TVM's crashes and endless loops to the check that caused them."""

from __future__ import annotations

import io
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TypeVar

import torch

from pytest_tvmir.core import raising as explain
from pytest_tvmir.core.errors import CheckError, CrashError, SourceError
from pytest_tvmir.core.records import Settings, Target
from pytest_tvmir.ir import ambient
from pytest_tvmir.ir.targets import cuda_driver
from pytest_tvmir.isolation.alarm import Overdue, alarm
from pytest_tvmir.isolation.child import Death, Report, run_in_child
from pytest_tvmir.isolation.forking import CAN_FORK, NoChild

T = TypeVar("T")

_STDERR_LINES = 20
_PYTHON_FRAME = re.compile(r'\s*File "(.*)", line')
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}
_LIKELY_CAUSES = {
    "SIGFPE": "an integer division by zero",
    "SIGSEGV": "an access outside a buffer",
    "SIGILL": "an instruction that this CPU lacks",
    "SIGKILL": "running out of memory",
}
# A child that runs importers has children of its own, and gets this long to report on them.
_GRACE_SECONDS = 1.0
# The first capture of a run also loads most of torch's compiler.
_WARM_UP_SECONDS = 20.0


class Guard:
    """Holds the time limit of one check, and decides what runs in a child process."""

    def __init__(self, settings: Settings) -> None:
        self.notes: list[str] = []
        self.kept: Any = None
        """The last value given to `keep`, here or in a child that has since died."""
        self._settings = settings
        self._started = time.monotonic()
        self._deadline = self._after(0)
        self.doing = "starting"
        self._report: Report = lambda topic, value: None
        if settings.isolate != "none" and not CAN_FORK:
            self.note("isolation is off: it needs Linux's fork")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_overdue(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def note(self, text: str) -> None:
        if text not in self.notes:
            self._record("notes", [*self.notes, text])

    def keep(self, value: Any) -> None:
        self._record("kept", value)

    def _record(self, topic: str, value: Any) -> None:
        """Children pass each value up, so that it outlives them."""
        if topic == "doing":
            self.doing = value
        elif topic == "kept":
            self.kept = value
        else:
            self.notes = value
        self._report(topic, value)

    def _after(self, allowance: float) -> float | None:
        timeout = self._settings.timeout
        return None if timeout is None else time.monotonic() + timeout + allowance

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """The source framework's turn. TVM's clock starts when it is over."""
        try:
            with alarm(self._after(_WARM_UP_SECONDS)):
                yield
        except Overdue as overdue:
            headline = "capturing or running the model ran past the time limit (--tvm-timeout)"
            raise SourceError("\n".join([headline, *explain.where(overdue)])) from None
        self._deadline = self._after(0)

    @contextmanager
    def stage(self, doing: str, error: type[CheckError]) -> Iterator[None]:
        """Name what TVM is doing, for the message if it raises or dies."""
        self._record("doing", doing)
        with explain.failing_as(error, f"{doing} failed"):
            yield

    def importing(self, work: Callable[[], T]) -> T:
        """Run importers or passes, and whatever needs their result."""
        return self._run(work, self._settings.isolate == "all", _GRACE_SECONDS)

    def aside(self, work: Callable[[], None]) -> None:
        """Run importers whose failure must not end the check. Results come through `keep`."""
        self.keep(None)
        with redirect_stdout(io.StringIO()):  # Importers print their errors.
            self._run(work, self._settings.isolate != "none", 0.0, quiet=True)

    def running(self, work: Callable[[], T], target: Target) -> T:
        """Build and run generated code."""
        isolated = self._settings.isolate != "none"
        needs_cuda = target.kind in ("cuda", "nvptx") and not target.missing_device
        if isolated and needs_cuda and cuda_driver.has_started():
            self.note(
                f"isolation is off for {target.name}: this process has started CUDA, "
                "which its forks cannot use"
            )
            isolated = False
        return self._run(work, isolated, 0.0)

    def _run(self, work: Callable[[], T], isolated: bool, grace: float, quiet: bool = False) -> T:
        deadline = None if self._deadline is None else self._deadline + grace
        if isolated and CAN_FORK:
            try:
                return run_in_child(self._for_child(work), self._record, deadline, quiet)
            except Death as death:
                raise CrashError(self._obituary(death)) from None
            except NoChild as refusal:
                self.note(f"isolation is off where no child process could start: {refusal}")
        try:
            with alarm(deadline):
                return work()
        except Overdue as overdue:
            raise CrashError("\n".join([self._overdue(), *explain.where(overdue)])) from None

    def _for_child(self, work: Callable[[], T]) -> Callable[[Report], T]:
        scopes, grad_enabled = ambient.current_scopes(), torch.is_grad_enabled()

        def in_child(report: Report) -> Any:
            self._report = report
            with ExitStack() as stack, torch.set_grad_enabled(grad_enabled):
                for scope in scopes:  # The child works on a thread of its own.
                    stack.enter_context(scope)
                return work()

        return in_child

    def _overdue(self) -> str:
        limit = f"the time limit of {self._settings.timeout:g} s (--tvm-timeout)"
        return f"TVM timed out while {self.doing}: it ran past {limit}"

    def _obituary(self, death: Death) -> str:
        if death.exit_code is None:
            lines = [self._overdue()]
        elif death.exit_code == 0:  # Or unknown.
            lines = [f"TVM's process ended while {self.doing}"]
        elif death.exit_code > 0:
            lines = [f"TVM exited with status {death.exit_code} while {self.doing}"]
        else:
            name = _SIGNAL_NAMES.get(-death.exit_code, f"signal {-death.exit_code}")
            lines = [f"TVM died of {name} while {self.doing}"]
            if name in _LIKELY_CAUSES:
                lines.append(f"{name} often means {_LIKELY_CAUSES[name]}")
        stderr = [
            line
            for line in death.stderr.splitlines()
            if line.strip()
            and not line.startswith(("Extension modules:", "Stack (most recent"))
            and not ((frame := _PYTHON_FRAME.match(line)) and not explain.is_of_interest(frame[1]))
        ]
        if len(stderr) > _STDERR_LINES:
            stderr[_STDERR_LINES // 2 : -_STDERR_LINES // 2] = ["..."]
        return "\n".join([*lines, *(["stderr:"] if stderr else []), *(f"  {s}" for s in stderr)])
