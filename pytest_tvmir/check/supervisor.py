"""Keep TVM's crashes and endless loops to the check that caused them."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TypeVar

import torch

from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import CheckError, CrashError, SourceError, Unavailable, UsageError
from pytest_tvmir.core.failure import Death, Failed, Failure, Stage, Step
from pytest_tvmir.core.locations import frames_of
from pytest_tvmir.core.raising import Raised
from pytest_tvmir.core.targets import Target
from pytest_tvmir.frontends.torch.internals import hide_cuda_for_good
from pytest_tvmir.ir import ambient, overlay
from pytest_tvmir.isolation.alarm import Overdue, alarm
from pytest_tvmir.isolation.child import ChildDied, Report, run_in_child
from pytest_tvmir.isolation.forking import CAN_FORK, NoChild
from pytest_tvmir.isolation.worker import WORKER

T = TypeVar("T")

# A child that runs importers has children of its own, and gets this long to report on them.
_GRACE_SECONDS = 1.0
# The first capture of a run also loads most of torch's compiler.
_WARM_UP_SECONDS = 20.0


class Supervisor:
    """Holds the time limit of one check, and decides what runs in a child process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.step = Step(Stage.SOURCE)
        self.notes: tuple[str, ...] = ()
        self.kept: Any = None
        """The last value given to `keep`, here or in a child that has since died."""
        self._started = time.monotonic()
        self.deadline = self._after(0)
        self._report: Report = lambda attribute, value: None
        if settings.isolate != "none" and not CAN_FORK:
            self.note("only generated code is isolated: for builds, that needs Linux's fork")

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def note(self, text: str) -> None:
        if text not in self.notes:
            self._set("notes", (*self.notes, text))

    def keep(self, value: Any) -> None:
        self._set("kept", value)

    def _set(self, attribute: str, value: Any) -> None:
        """Children pass each value up, so that it outlives them."""
        setattr(self, attribute, value)
        self._report(attribute, value)

    def _after(self, allowance: float) -> float | None:
        timeout = self.settings.timeout
        return None if timeout is None else time.monotonic() + timeout + allowance

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """The source framework's turn. TVM's clock starts when it is over."""
        try:
            with alarm(self._after(_WARM_UP_SECONDS)):
                yield
        except Overdue as overdue:
            cause = "capturing or running the model ran past the time limit (--tvm-timeout)"
            raise SourceError("\n".join([cause, *map(str, frames_of(overdue))])) from None
        self.deadline = self._after(0)

    @contextmanager
    def hurrying(self, share: float) -> Iterator[None]:
        """Allow only a share of the time limit."""
        deadline, timeout = self.deadline, self.settings.timeout
        if deadline and timeout:
            self.deadline = min(deadline, time.monotonic() + share * timeout)
        try:
            yield
        finally:
            self.deadline = deadline

    @contextmanager
    def doing(self, step: Step, kind: type[CheckError]) -> Iterator[None]:
        """Say what TVM is doing, and what kind of failure it is if that raises."""
        self._set("step", step)
        try:
            yield
        except (Failed, CheckError, UsageError, Unavailable):
            raise
        except Exception as error:
            failed = Failed(Failure.at(step, kind, cause=Raised.of(error)))
            raise overlay.mismatch(error) or failed from error

    def importing(self, work: Callable[[], T]) -> T:
        """Run importers or passes, and whatever needs their result."""
        return self._run(work, self.settings.isolate == "all", _GRACE_SECONDS)

    def aside(self, work: Callable[[], None]) -> None:
        """Run importers whose failure must not end the check. Results come through `keep`."""
        self.keep(None)
        with redirect_stdout(io.StringIO()):  # Importers print their errors.
            self._run(work, self.settings.isolate != "none", 0.0, quiet=True)

    def running(self, work: Callable[[], T], target: Target) -> T:
        """Build generated code, and run it unless it needs the worker."""
        if target.is_emulated and not target.missing_device:
            return self._in_child_only(work)
        return self._run(work, self.settings.isolate != "none", 0.0)

    def needs_worker(self, target: Target) -> bool:
        """Importing TVM starts CUDA where torch is built for it, and then no fork can use it."""
        can_run = not (target.missing_device or target.is_emulated)
        is_beyond_forks = not CAN_FORK or target.kind in ("cuda", "nvptx")
        return self.settings.isolate != "none" and can_run and is_beyond_forks

    def in_worker(
        self, step: Step, kind: type[CheckError], function: Callable[..., T], *arguments: Any
    ) -> T:
        self._set("step", step)
        try:
            result, raised = WORKER.call(function, arguments, self.deadline)
        except ChildDied as died:
            raise self._crash(died.exit_code, stderr=died.stderr) from None
        if raised:
            raise Failed(Failure.at(step, kind, cause=raised))
        return result

    def in_this_process(self, work: Callable[[], T]) -> T:
        return self._run(work, False, 0.0)

    def _run(self, work: Callable[[], T], isolated: bool, grace: float, quiet: bool = False) -> T:
        deadline = None if self.deadline is None else self.deadline + grace
        if isolated and CAN_FORK:
            try:
                return self._in_child(work, deadline, quiet)
            except NoChild as refusal:
                self.note(f"isolation is off where no child process could start: {refusal}")
        try:
            with alarm(deadline):
                return work()
        except Overdue as overdue:
            raise self._crash(None, frames=frames_of(overdue)) from None

    def _in_child_only(self, work: Callable[[], T]) -> T:
        """For the emulator, which takes the place of TVM's cuda device for good."""
        try:
            return self._in_child(work, self.deadline, quiet=False)
        except NoChild as refusal:
            raise Unavailable(f"no child process could start: {refusal}") from None

    def _in_child(self, work: Callable[[], T], deadline: float | None, quiet: bool) -> T:
        try:
            return run_in_child(self._for_child(work), self._set, deadline, quiet)
        except ChildDied as died:
            if self.step.target and self.needs_worker(self.step.target):
                WORKER.stop()  # The child may have left it in the middle of a call.
            raise self._crash(died.exit_code, stderr=died.stderr) from None

    def _crash(self, exit_code: int | None, **traces: Any) -> Failed:
        death = Death(exit_code, self.settings.timeout, **traces)
        return Failed(Failure.at(self.step, CrashError, cause=death))

    def _for_child(self, work: Callable[[], T]) -> Callable[[Report], T]:
        scopes, grad_enabled = ambient.current_scopes(), torch.is_grad_enabled()

        def in_child(report: Report) -> Any:
            self._report = report
            hide_cuda_for_good()
            with ExitStack() as stack, torch.set_grad_enabled(grad_enabled):
                for scope in scopes:  # The child works on a thread of its own.
                    stack.enter_context(scope)
                return work()

        return in_child
