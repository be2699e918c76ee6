"""Ask git about a TVM checkout, and notice edits that the TVM in use does not have.

Neither the work tree nor the index is touched.
"""

from __future__ import annotations

import io
import os
import shlex
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from pytest_tvmir.core.errors import UnfitBuild, UsageError
from pytest_tvmir.ir import overlay
from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER, PACKAGE_FOLDER

_SUBMODULE = "160000"  # This is its file mode.
_MOST_NAMED = 10
_MAIN_BRANCH = "main"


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

    def require_access(self) -> None:
        """Raise git's own message if there is a repository that it refuses."""
        if (self.checkout / ".git").exists():
            self._run("rev-parse", "--git-dir")

    def is_shallow(self) -> bool:
        return self._answer("rev-parse", "--is-shallow-repository") == "true"

    def merge_base(self, commit: str) -> str | None:
        if found := self._answer("merge-base", commit, "HEAD"):
            return self.commit(found)
        # A shallow clone hides HEAD's parents from git, but the commit itself still names them.
        headers = self._answer("cat-file", "commit", "HEAD").partition("\n\n")[0]
        return commit if f"\nparent {commit}" in headers else None

    def branch(self, revision: str) -> str:
        """Give the full name of the branch that a revision names, or else an empty one."""
        options = "--symbolic-full-name", "--verify", "--quiet", "--end-of-options"
        return "" if revision in ("HEAD", "@") else self._answer("rev-parse", *options, revision)

    def is_on(self, branch: str) -> bool:
        return self._answer("symbolic-ref", "--quiet", "HEAD") == branch

    def has_local_changes(self) -> bool:
        return bool(self.files_changed_since("HEAD"))

    def remote_branches(self, name: str) -> list[str]:
        """List the remotes' branches of one name, such as origin/main and upstream/main."""
        known = self._answer("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes")
        return [branch for branch in known.splitlines() if branch.partition("/")[2] == name]

    def nearest_remote_branch(self, name: str) -> str | None:
        """Of the remotes' branches of that name, give the one that HEAD is nearest to."""
        branches = self.remote_branches(name)
        distances = {branch: self.count_between(branch, "HEAD") for branch in branches}
        # A fork's branch that has all of HEAD is where the patch was pushed, and not its base.
        behind = [branch for branch in branches if distances[branch]] or branches
        return min(behind, key=distances.__getitem__, default=None)

    def latest_tag(self) -> str | None:
        """Give the commit of the nearest release that HEAD descends from."""
        tag = self._answer("describe", "--tags", "--abbrev=0", "--match=v[0-9]*")
        return self.commit(tag) if tag else None

    def count_between(self, old: str, new: str) -> int:
        return int(self._answer("rev-list", "--count", f"{old}..{new}", "--") or 0)

    def tree(self, commit: str) -> str:
        """Give an id that depends on TVM's Python at that commit, and on nothing else."""
        return self._answer("rev-parse", f"{commit}:./{PACKAGE_FOLDER.as_posix()}")

    def files_changed_since(self, commit: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            # `git diff` refreshes the index, so it gets a copy.
            index = self.checkout / self._answer("rev-parse", "--git-path", "index")
            copy = shutil.copy2(index, folder)
            diff = "diff", "--no-renames", "--relative", "-z", commit
            # A submodule that was not updated after a pull is no part of the patch.
            in_the_tree = "--name-only", "--ignore-submodules=all"
            files = _names(self._run(*diff, *in_the_tree, "--", GIT_INDEX_FILE=str(copy)))
            in_the_index = "--raw", "--cached", "--ignore-submodules=none"
            staged = _names(self._run(*diff, *in_the_index, "--", GIT_INDEX_FILE=str(copy)))
        entries = zip(staged[::2], staged[1::2], strict=True)
        return files + [path for entry, path in entries if _SUBMODULE in entry[1:].split()[:2]]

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
            cause = done.stderr.decode(errors="replace").strip()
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


def require_loaded(checkout: Path) -> None:
    """Raise if tests would pass or fail whatever the edits in this checkout do."""
    installed = overlay.installed_package()
    if installed is None or not (checkout / ".git").exists():
        return
    package = checkout / PACKAGE_FOLDER
    unloaded = [
        module
        for module in _edited_modules(Repository(checkout))
        if _lines(package / module) != _lines(_file_in_use(module, installed))
    ]
    if not unloaded:
        return
    lines = [f"the TVM in use, at {installed}, does not have the edits of {checkout}:"]
    lines += [f"  {(PACKAGE_FOLDER / module).as_posix()}" for module in unloaded[:_MOST_NAMED]]
    if len(unloaded) > _MOST_NAMED:
        lines.append(f"  and {len(unloaded) - _MOST_NAMED} more")
    if all(module.is_relative_to(FRONTENDS_FOLDER) for module in unloaded):
        lines.append(f"To test them, pass {shlex.quote(f'--tvm-overlay={checkout}')}")
    else:
        libraries = shlex.quote(str(overlay.library_folder(installed) or installed))
        python = shlex.quote(str(package.parent))
        lines.append(
            "--tvm-overlay loads only frontends. To test these edits, run pytest with "
            f"TVM_LIBRARY_PATH={libraries} PYTHONPATH={python}"
        )
    lines.append("To see what they fix and break, pass --tvm-against=main")
    raise UnfitBuild("\n".join(lines))


def _edited_modules(repository: Repository) -> list[Path]:
    """List the modules that differ from upstream, committed or not, by their paths in `tvm`."""
    if not repository.exists() or not repository.commit("HEAD"):
        return []
    upstream = repository.commit(repository.nearest_remote_branch(_MAIN_BRANCH) or _MAIN_BRANCH)
    # A release has commits of its own, which are not the user's either.
    starts = filter(None, [upstream and repository.merge_base(upstream), repository.latest_tag()])
    base = min(starts, key=lambda start: repository.count_between(start, "HEAD"), default="HEAD")
    changed = [*repository.files_changed_since(base), *repository.untracked_files()]
    return sorted(
        path.relative_to(PACKAGE_FOLDER)
        for path in map(Path, changed)
        if path.is_relative_to(PACKAGE_FOLDER) and path.suffix == ".py"
    )


def _file_in_use(module: Path, installed: Path) -> Path:
    current = overlay.current()
    if current and (current.built or module.is_relative_to(FRONTENDS_FOLDER)):
        return current.package / module
    return installed / module


def _lines(path: Path) -> list[bytes] | None:
    """Git may have changed the line endings of a checkout."""
    return path.read_bytes().splitlines() if path.is_file() else None
