"""Run pytest on a small project, and see exactly which files changed."""

import gc
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
PRELUDE = "import pytest, torch\nfrom pytest_tvmir import *\nx = torch.arange(4.0)\n"
_NOT_THE_PROJECTS = {"__pycache__", ".pytest_cache"}
_INHERITED = ("PYTEST_", "TVM_TEST_TARGETS")


def release_folder(release):
    folder = ROOT / ".envs" / f"tvm-{release}"
    if not folder.is_dir():
        pytest.skip(f"needs TVM {release}, which scripts/test installs")
    return folder


class Run(pytest.RunResult):
    def __init__(self, status, output, changed):
        super().__init__(status, output.splitlines(), [], 0.0)
        self.output, self.changed = output, changed
        print(output)  # For when an assertion on it fails.

    def expect(self, *texts, changed=(), **outcomes):
        """A pytest that dies changes no file either, so it must have come to its end."""
        assert self.ret in set(pytest.ExitCode) - {pytest.ExitCode.INTERNAL_ERROR}
        if outcomes:
            self.assert_outcomes(**outcomes)
        else:
            assert texts, "say what the run should have done"
        assert [text for text in texts if text not in self.output] == []
        assert self.changed == set(changed)
        return self


class Project:
    def __init__(self, path):
        self.path = path
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())

    def test(self, code, name="test_a.py"):
        self.write(name, PRELUDE + textwrap.dedent(code))

    def read(self, name):
        return (self.path / name).read_text(encoding="utf-8")

    def files(self):
        """A rewrite with the same bytes counts as a change too."""
        return {
            path.relative_to(self.path).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns)
            for path in self.path.rglob("*")
            if path.is_file() and not _NOT_THE_PROJECTS & set(path.parts)
        }

    def bless(self, *arguments, **how):
        return self.run("--snapshot-update", *arguments, **how)

    def run(self, *arguments, env=None, release=None, fresh=False):
        """In a fork of this process, where torch is loaded, unless a fresh one is needed."""
        before = self.files()
        if fresh or release or "-n" in arguments:
            process = self.start(*arguments, env=env, release=release)
            output, status = process.communicate(timeout=300)[0], process.returncode
        else:
            status, output = self._run_in_fork(self._arguments(arguments), self._environment(env))
        after = self.files()
        changed = {name for name in before | after if before.get(name) != after.get(name)}
        return Run(status, output, changed)

    def start(self, *arguments, env=None, release=None):
        environment = self._environment(env)
        if release:
            paths = [(env or {}).get("PYTHONPATH"), str(release_folder(release))]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", *self._arguments(arguments)],
            cwd=self.path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell starts background jobs with SIGINT ignored, and Python would leave it so.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    @staticmethod
    def _arguments(arguments):
        shuffled = any(argument.startswith("--randomly") for argument in arguments)
        return ["-rs", *([] if shuffled else ["-p", "no:randomly"]), *arguments]

    @staticmethod
    def _environment(extra):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(_INHERITED) and k != "CI"}
        return {**kept, "COLUMNS": "200", "PYTHONDONTWRITEBYTECODE": "1", **(extra or {})}

    def _run_in_fork(self, arguments, environment):
        with tempfile.TemporaryFile() as output, warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
            if (pid := os.fork()) == 0:
                status = 99
                try:
                    status = self._become_pytest(arguments, environment, output.fileno())
                finally:
                    os._exit(status)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            return status, output.read().decode()

    def _become_pytest(self, arguments, environment, output):
        gc.freeze()
        torch.set_num_threads(1)  # The pool's threads did not come along.
        os.chdir(self.path)
        os.environ.clear()
        os.environ.update(environment)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
        sys.dont_write_bytecode = True
        sys.modules.pop("conftest", None)
        ignored = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # Plugins are imported.
        return int(pytest.main([*arguments, *ignored]))
