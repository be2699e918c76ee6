"""Ask git about a checkout. Neither its work tree nor its index is touched."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER, PACKAGE_FOLDER


class Repository:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout

    def exists(self) -> bool:
        """A folder that merely lies in another project's repository has no files there."""
        return self._answer("ls-files", "--", (PACKAGE_FOLDER / FRONTENDS_FOLDER).as_posix()) != ""

    def commit(self, revision: str) -> str | None:
        """Give the short name of a revision's commit, or None if there is no such revision."""
        options = "--short=10", "--verify", "--quiet", "--end-of-options"
        return self._answer("rev-parse", *options, f"{revision}^{{commit}}") or None

    def merge_base(self, commit: str) -> str | None:
        return self.commit(self._answer("merge-base", commit, "HEAD"))

    def tree(self, commit: str) -> str:
        """Give an id that depends on TVM's Python at that commit, and on nothing else."""
        return self._answer("rev-parse", f"{commit}:./{PACKAGE_FOLDER.as_posix()}")

    def files_changed_since(self, commit: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            # `git diff` refreshes the index, so it gets a copy.
            index = self.checkout / self._answer("rev-parse", "--git-path", "index")
            copy = shutil.copy2(index, folder)
            options = "--name-only", "--no-renames", "--relative", "-z"
            return _names(self._run("diff", *options, commit, "--", GIT_INDEX_FILE=str(copy)))

    def tracked_files(self) -> list[str]:
        return _names(self._run("ls-files", "-z"))

    def untracked_files(self) -> list[str]:
        return _names(self._run("ls-files", "-z", "--others", "--exclude-standard"))

    def read(self, commit: str, path: str) -> bytes | None:
        done = self._git("cat-file", "blob", f"{commit}:./{path}")
        return None if done.returncode else done.stdout

    def extract(self, commit: str, folder: Path, into: Path) -> None:
        archive = self._run("archive", "--format=zip", "-0", commit, folder.as_posix())
        zipfile.ZipFile(io.BytesIO(archive)).extractall(into)

    def _answer(self, *arguments: str) -> str:
        """Give git's one line, or an empty one if it fails."""
        done = self._git(*arguments)
        return "" if done.returncode else os.fsdecode(done.stdout).strip()

    def _run(self, *arguments: str, **environment: str) -> bytes:
        done = self._git(*arguments, **environment)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").partition("\n")[0]
            raise UsageError(f"git {arguments[0]} failed in {self.checkout}: {cause}")
        return done.stdout

    def _git(self, *arguments: str, **environment: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["git", *arguments],
                cwd=self.checkout,
                env={**os.environ, **environment},
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise UsageError("it needs git, which is not on PATH") from None


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
