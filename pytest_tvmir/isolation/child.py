"""Run a function in a child process, and bring back its result or its last words."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pytest_tvmir.core.errors import CheckError, UsageError
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.isolation.forking import flush_streams, fork_and_wait
from pytest_tvmir.isolation.mailbox import Mailbox, scratch_file

Report = Callable[[str, Any], None]
"""Takes a topic and its new value."""

_ANSWER = "answer"


@dataclass(frozen=True)
class ChildDied(Exception):
    """The child ended without an answer."""

    exit_code: int | None
    """Negative for a signal, None if it was killed at the deadline."""
    stderr: str


def run_in_child(
    work: Callable[[Report], Any], on_report: Report, deadline: float | None, quiet: bool = False
) -> Any:
    """Give what `work` returns. Its last report on each topic reaches `on_report`, even if it dies.

    Nothing is read until the child has gone, so it never waits for this process.
    """
    with scratch_file() as file, scratch_file() as stderr:
        mailbox = Mailbox(file)
        exit_code = fork_and_wait(lambda: _answer(work, mailbox), stderr, deadline)
        reports = mailbox.read()
        stderr.seek(0)
        output = stderr.read().decode(errors="replace")
    answer = reports.pop(_ANSWER, None)
    for topic, value in reports.items():
        on_report(topic, value)
    if answer is None:
        raise ChildDied(exit_code, output)
    if not quiet:
        sys.stderr.write(output)
    result, error = answer
    if error is not None:
        raise error
    return result


def _answer(work: Callable[[Report], Any], mailbox: Mailbox) -> None:
    answer: tuple[Any, Exception | None]
    try:
        answer = work(mailbox.write), None
    except (Failed, CheckError, UsageError) as error:
        answer = None, error
    except BaseException:
        answer = None, RuntimeError(f"in a child process:\n{traceback.format_exc()}")
    flush_streams()
    mailbox.write(_ANSWER, answer)
