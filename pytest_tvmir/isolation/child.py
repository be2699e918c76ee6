"""Run a function in a child process, and bring back its result or how it died."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from pytest_tvmir.core.errors import Classified, PluginError
from pytest_tvmir.isolation.forking import flush_streams, fork_and_wait
from pytest_tvmir.isolation.mailbox import Mailbox, scratch_file

Report = Callable[[str, Any], None]
"""A child calls this with a topic and its new value."""

_ANSWER = "answer"


@dataclass(eq=False)
class ChildDied(Exception):
    """The child ended without an answer."""

    exit_code: int | None
    """It is negative for a signal, and None if the child was killed at the deadline."""
    stderr: str


def run_in_child(
    work: Callable[[Report], Any], on_report: Report, deadline: float | None, quiet: bool = False
) -> Any:
    """Give what `work` returns. Its last report on each topic reaches `on_report`, even if it dies.

    Nothing is read until the child has gone, so it never waits for this process.
    """
    with scratch_file() as file, scratch_file() as stdout, scratch_file() as stderr:
        mailbox = Mailbox(file)
        exit_code = fork_and_wait(lambda: _answer(work, mailbox), (stdout, stderr), deadline)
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
