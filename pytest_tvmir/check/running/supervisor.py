"""Keep TVM's crashes and endless loops inside the check that caused them."""

from __future__ import annotations

import functools
import io
import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from enum import Enum, auto
from typing import Any, Generic, TypeVar

import torch

from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.errors import Classified, CrashError, ServerError, SourceError, Unavailable
from pytest_tvmir.core.failure import Death, Failed, Failure, Stage, Step
from pytest_tvmir.core.targets import Target
from pytest_tvmir.core.tracebacks import Attempt, Raised, frames_of
from pytest_tvmir.frontends.torch.internals import hide_cuda_for_good
from pytest_tvmir.ir import overlay, releases
from pytest_tvmir.ir.targets import junk_memory
from pytest_tvmir.process import clock
from pytest_tvmir.process.clock import Overdue, alarm
from pytest_tvmir.process.fork import (
    CAN_FORK,
    ChildDied,
    NoChild,
    Report,
    run_in_child,
    scratch_file,
)
from pytest_tvmir.process.worker import WORKER

T = TypeVar("T")

# A fork that runs importers has forks of its own, and gets this long to report on them.
_GRACE_SECONDS = 1.0
# A server ends a session at the time limit, and gets this long to say so.
SERVER_GRACE_SECONDS = 3.0
# The first capture of a run also loads most of torch's compiler.
_WARM_UP_SECONDS = 20.0
R = TypeVar("R")


class Where(Enum):
    HERE = auto()
    FORK = auto()
    """If the system gives no fork, the work runs here."""
    FORK_ONLY = auto()
    """The emulator replaces TVM's cuda device for good, so it must never run here."""
    WORKER = auto()
    """The worker is a new process, so the work and its result must be picklable."""


class Checkpoint(Generic[T]):
    """A value that a fork can set, and that its parent still has if the fork then dies."""

    def __init__(self, value: T) -> None:
        self.value = value
        self.send_to_parent: Callable[[T], None] = lambda value: None

    def set(self, value: T) -> None:
        self.value = value
        self.send_to_parent(value)


class Supervisor:
    """Holds the time limit of one check, and runs its work where the settings allow."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._checkpoints: list[Checkpoint[Any]] = []
        self._step = self.checkpoint(Step(Stage.SOURCE))
        self._notes = self.checkpoint(tuple[str, ...]())
        self.deadline = self._deadline_from_now()
        if settings.isolate != "none" and not CAN_FORK:
            self.note("only generated code is isolated: for builds, that needs Linux's fork")

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and clock.now() >= self.deadline

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes.value

    def note(self, text: str) -> None:
        if text not in self.notes:
            self._notes.set((*self.notes, text))

    def checkpoint(self, initial: T) -> Checkpoint[T]:
        self._checkpoints.append(checkpoint := Checkpoint(initial))
        return checkpoint

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Limit the time of the source framework. TVM's clock starts anew afterwards."""
        try:
            with alarm(self._deadline_from_now(_WARM_UP_SECONDS)):
                yield
        except Overdue as overdue:
            cause = "capturing or running the model ran past the time limit (--tvm-timeout)"
            raise SourceError("\n".join([cause, *map(str, frames_of(overdue))])) from None
        self.deadline = self._deadline_from_now()

    @contextmanager
    def doing(self, step: Step) -> Iterator[None]:
        """Note what TVM is doing, so that an exception or a crash is a failure of that step."""
        self._step.set(step)
        with Attempt() as attempt:
            yield
        if isinstance(error := attempt.error, Classified):
            raise error
        if error is not None:
            failed = Failed(Failure.at(step, cause=Raised.of(error)))
            raise overlay.mismatch(error) or failed from error

    def needs_worker(self, target: Target) -> bool:
        """Importing TVM starts CUDA if torch is built for it, and then no fork can use it."""
        can_run = not (target.missing_device or target.is_emulated)
        if target.server:  # Only killing a process ends its wait for a server that hangs.
            return can_run
        is_beyond_forks = not CAN_FORK or target.kind in ("cuda", "nvptx")
        return self.settings.isolate != "none" and can_run and is_beyond_forks

    def place_to_build(self, target: Target | None = None) -> Where:
        if target and target.is_emulated and not target.missing_device:
            return Where.FORK_ONLY
        return Where.HERE if self.settings.isolate == "none" else Where.FORK

    def run(self, work: Callable[[], T], where: Where, grace: float = 0, quiet: bool = False) -> T:
        """Give the result of `work`. A crash or a timeout raises Failed."""
        deadline = None if self.deadline is None else self.deadline + grace
        junk_memory.empty_the_pools()  # This comes before the fork, which cannot free a GPU's.
        try:
            if where is Where.WORKER:
                return self._in_worker(work, deadline)
            if where is Where.FORK_ONLY or (where is Where.FORK and CAN_FORK):
                return self._in_fork(work, deadline, quiet)
        except ChildDied as died:
            raise self._crash(died.exit_code, stderr=died.stderr) from None
        except NoChild as refusal:
            if where is not Where.FORK:
                raise Unavailable(f"no child process could start: {refusal}") from None
            self.note(f"isolation is off where no child process could start: {refusal}")
        try:
            with alarm(deadline):
                return work()
        except Overdue as overdue:
            raise self._crash(None, frames=frames_of(overdue)) from None

    def run_importers(self, work: Callable[[], T]) -> T:
        """Run importers or passes, and all that needs their result: IR cannot leave a fork."""
        where = Where.FORK if self.settings.isolate == "all" else Where.HERE
        grace = _GRACE_SECONDS
        if any(target.server for target in self.settings.targets):
            grace += SERVER_GRACE_SECONDS
        return self.run(work, where, grace)

    def run_in_worker(self, work: Callable[[], T], target: Target) -> T:
        if target.server is None:
            return self.run(work, Where.WORKER)
        if self.is_overdue:
            raise self._crash(None)
        try:
            return self.run(work, Where.WORKER, SERVER_GRACE_SECONDS)
        except Failed:
            if self.deadline is None or clock.now() < self.deadline + SERVER_GRACE_SECONDS:
                raise
        raise ServerError(
            f"the RPC server {target.server} has not answered for {self.settings.timeout:g} s. "
            "It is busy with another client, or it hangs and needs a restart"
        )

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - clock.now(), 0.001)

    def run_search(self, work: Callable[[], T]) -> T:
        """Run an experiment of the diagnosis, whose output the user is not to see."""
        with redirect_stdout(io.StringIO()):
            return self.run(work, self.place_to_build(), quiet=True)

    def _deadline_from_now(self, allowance: float = 0) -> float | None:
        timeout = self.settings.timeout
        return None if timeout is None else clock.now() + timeout + allowance

    def _in_worker(self, work: Callable[[], T], deadline: float | None) -> T:
        result, raised = WORKER.call(work, (), deadline)
        if raised:
            target = self._step.value.target
            if not (target and target.server):
                WORKER.stop()  # After an illegal address, a CUDA context is of no more use.
            raise Failed(Failure.at(self._step.value, cause=raised))
        return result

    def _in_fork(self, work: Callable[[], T], deadline: float | None, quiet: bool) -> T:
        scopes, grad_enabled = releases.current_scopes(), torch.is_grad_enabled()
        checkpoints = {str(place): each for place, each in enumerate(self._checkpoints)}

        def in_child(report: Report) -> T:
            for topic, checkpoint in checkpoints.items():
                checkpoint.send_to_parent = functools.partial(report, topic)
            hide_cuda_for_good()
            with ExitStack() as stack, torch.set_grad_enabled(grad_enabled):
                for scope in scopes:  # These are per thread, and the child works on a new one.
                    stack.enter_context(scope)
                return work()

        def on_report(topic: str, value: Any) -> None:
            checkpoints[topic].set(value)

        try:
            return run_in_child(in_child, on_report, deadline, quiet)
        except ChildDied:
            if (target := self._step.value.target) and self.needs_worker(target):
                WORKER.stop()  # The child may have left it in the middle of a call.
            raise

    def _crash(self, exit_code: int | None, **traces: Any) -> Failed:
        death = Death(exit_code, self.settings.timeout, **traces)
        return Failed(Failure.at(self._step.value, CrashError, cause=death))


def map_in_a_child(
    work: Callable[[T], R], items: Sequence[T], supervisor: Supervisor, seconds: float = 0
) -> list[R | None]:
    """Give None for an item that crashes, or takes more CPU time. A new child does the rest."""
    results: list[R | None] = []
    while remaining := items[len(results) :]:
        done = _until_the_child_ends(work, remaining, supervisor, seconds)
        results += [*done, None][: len(remaining)]
    return results


def guarded_map(
    work: Callable[[T], R], items: Sequence[T], timeout: float | None
) -> list[R | None]:
    """Do as `map_in_a_child` does, outside any check. Each item has the time limit to itself."""
    supervisor = Supervisor(Settings(timeout=timeout and timeout * (len(items) + 1)))
    return map_in_a_child(work, items, supervisor, timeout or 0)


def _until_the_child_ends(
    work: Callable[[T], R], items: Sequence[T], supervisor: Supervisor, seconds: float
) -> list[R]:
    done, parent = supervisor.checkpoint(0), os.getpid()

    def work_on_each() -> None:
        for item in items:
            if seconds and os.getpid() != parent:
                # This signal ends the child. CPU time does not depend on how busy the machine is.
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            results.write(pickle.dumps(work(item)))
            results.flush()
            done.set(done.value + 1)

    with scratch_file() as results:
        with suppress(Failed):
            supervisor.run_search(work_on_each)
        results.seek(0)
        return [pickle.load(results) for _ in range(done.value)]
