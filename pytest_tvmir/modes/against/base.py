"""Get the base's answers: from pytest's cache if they are there, and else from its process."""

from __future__ import annotations

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.modes.against.cache import Cache
from pytest_tvmir.modes.against.changed_code import Call
from pytest_tvmir.modes.against.protocol import Answer, Question, Start

T = TypeVar("T")

_PROGRAM = "from pytest_tvmir.modes.against.base_process import main; main()"
_OUTPUT_LINES = 20


class BaseSide:
    def __init__(
        self, name: str, start: Start, environment: dict[str, str], folder: Path, cache: Cache
    ) -> None:
        self._name, self._start, self._cache = name, start, cache
        self._environment, self._folder = environment, folder
        self._process: subprocess.Popen[str] | None = None
        self._output: IO[bytes]
        self._scratch, self._is_serving = "", False
        self._meanwhile: Callable[[], object] | None = None

    @functools.cached_property
    def calls_at_import(self) -> set[Call]:
        """Reading this raises UsageError if the base cannot be loaded."""
        return self._cached("", self._launch).calls

    def ask(self, question: Question, circumstances: str | None = None) -> Answer:
        """The answer is cached only if `circumstances` names all else that it depends on."""
        if circumstances is None:
            return self._ask(question)
        return self._cached(f"{question} {circumstances}", lambda: self._ask(question))

    def ask_during(
        self, work: Callable[[], T], question: Question, circumstances: str | None
    ) -> tuple[Answer, T]:
        """Let the base think while this process does its own side of the question."""
        self._meanwhile = done = functools.cache(work)
        try:
            return self.ask(question, circumstances), done()
        finally:
            self._meanwhile = None

    def stop(self) -> None:
        """Closing its stdin tells the process to clean up and end."""
        if (process := self._process) is not None:
            self._process, self._is_serving = None, False
            with suppress(OSError), self._output, process:
                pass
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _cached(self, key: str, find: Callable[[], Answer]) -> Answer:
        if (answer := self._cache.read(key)) is None:
            answer = find()
            if answer.may_be_cached and not answer.failure:
                self._cache.write(key, answer)
        return answer

    def _ask(self, question: Question) -> Answer:
        if self._process is None:
            self._launch()
        if not self._is_serving:
            self._exchange(Question(""))  # It answers once pytest has collected the tests.
            self._is_serving = True
        return self._exchange(question)

    def _launch(self) -> Answer:
        self.stop()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        # The process removes this folder itself, and we do so too in case it has crashed.
        self._scratch = tempfile.mkdtemp(prefix="tvmir-base-")
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            cwd=self._folder,
            env=self._environment,
            text=True,
            start_new_session=True,  # It must outlive a kill of our group, to remove its folder.
        )
        return self._exchange(self._start)

    def _exchange(self, message: Start | Question) -> Answer:
        process, is_in_a_test = self._process, self._is_serving
        assert process
        assert process.stdin
        assert process.stdout
        line = ""
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(message.as_json()), file=process.stdin, flush=True)
            if self._meanwhile:
                self._meanwhile()
            line = process.stdout.readline()
        finally:
            if not line:  # It has died, or we were interrupted and its answer would come late.
                output = self._last_output()
                self.stop()
        if line:
            answer = Answer.from_json(json.loads(line))
        elif is_in_a_test:
            answer = Answer(failure="on the base, the test ended the whole process")
        else:
            answer = Answer(error=f"did not start:\n{output}")
        if answer.error:
            raise UsageError(f"the base, {self._name}, {answer.error}")
        return answer

    def _last_output(self) -> str:
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-_OUTPUT_LINES:])
