"""Do many small jobs in one child process, where a fork for each would cost more than the job."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Settings
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.isolation.mailbox import scratch_file

T = TypeVar("T")
R = TypeVar("R")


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
