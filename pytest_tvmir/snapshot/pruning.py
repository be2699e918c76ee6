"""List the snapshots whose tests are certainly gone, and delete them if that is asked for.

That this run did not use a file proves nothing: its test may exist only on another machine, or in
another project that writes into this folder. So a test is gone only if it was taken out of its
module. The module must have defined it while the file was as it is now, which pytest's cache or git
can show, and must not mention it any more. Parameter ids and the names of checks can come from
anywhere, so they are never known to be gone.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from pathlib import Path

import pytest

from pytest_tvmir.core.tracebacks import short_path
from pytest_tvmir.report.records import RunRecord
from pytest_tvmir.report.words import listed
from pytest_tvmir.snapshot import files
from pytest_tvmir.snapshot.files import SUFFIX, SWEEPS, FileName
from pytest_tvmir.snapshot.format import UnusableSnapshot
from pytest_tvmir.snapshot.identity import Inventory
from pytest_tvmir.snapshot.options import OPTIONS

_CACHE_KEY = "tvmir/owners"
_SELECTING_OPTIONS = {
    "keyword": "-k",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--lf",
    "stepwise": "--sw",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
}


class Pruner:
    def __init__(self, config: pytest.Config, run: RunRecord, inventory: Inventory) -> None:
        self._config, self._run = config, run
        self._options = config.stash[OPTIONS]
        self._folder = self._options.snapshot_folder
        self._owners = Owners(config, inventory)
        self._used = {self._folder / name for check in run.checks for name in check.files}

    def finish(self, exitstatus: int) -> list[str]:
        """Prune if asked, and return the lines for the summary."""
        self._owners.remember(self._used)
        is_asked = self._config.getoption("tvm_prune")
        reason = self._why_partial()
        if is_asked and not reason and exitstatus != pytest.ExitCode.OK:
            reason = "the run is not green"
        if reason:
            return [f"--tvm-prune refused, and deleted nothing: {reason}"] if is_asked else []
        found = sorted(self._unused())
        orphans = [path for path, owner in found if owner is Owner.GONE]
        uncertain = [short_path(path) for path, owner in found if owner is Owner.UNKNOWN]
        verbose = self._config.get_verbosity() > 0
        if is_asked:
            lines = list(map(self._delete, orphans)) or ["--tvm-prune found nothing to delete"]
        else:
            lines = list(listed("no test owns", list(map(short_path, orphans)), verbose))
            if orphans:
                lines.append("--tvm-prune deletes them")
        return [*lines, *listed("kept, as its test may still exist:", uncertain, verbose)]

    def _why_partial(self) -> str | None:
        config = self._config
        if self._run.is_cut_short:
            return "the run was cut short"
        for option, flag in _SELECTING_OPTIONS.items():
            if config.getoption(option, None):
                return f"{flag} makes this a partial run"
        # A project's standing -m is its full run, and the tests left out keep their files.
        marks = config.getoption("markexpr")
        standing = {option.removeprefix("-m") for option in config.getini("addopts")}
        if marks and marks not in standing:
            return "-m makes this a partial run"
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS or self._covers_all_modules():
            return None
        return f"a run of {' '.join(config.args)} alone is a partial run"

    def _covers_all_modules(self) -> bool:
        here = self._config.invocation_params.dir
        folders = [Path(here, name).resolve() for name in self._config.args]
        if not all(folder.is_dir() for folder in folders):
            return False
        return all(any(map(module.resolve().is_relative_to, folders)) for module in self._modules())

    def _modules(self) -> list[Path]:
        folders = {path.parent.relative_to(self._folder).as_posix() for path in self._files}
        return [module for name in folders for module in modules_for(self._config.rootpath, name)]

    @functools.cached_property
    def _files(self) -> list[Path]:
        return list(self._folder.rglob(f"*{SUFFIX}"))

    def _unused(self) -> Iterator[tuple[Path, Owner]]:
        """Yield each snapshot that this run had no use for, and what is known of its test."""
        used, base_release = self._used, self._options.base_release
        spare = {self._folder / c.spare_variant for c in self._run.checks if c.spare_variant}
        linked = {path.resolve() for path in self._files if path.is_symlink()}
        linked |= {path.resolve() for path in used if path.parent.is_symlink()}
        release = self._run.versions and self._run.versions.exact_release
        is_older = bool(release and base_release and release < base_release)
        for path in self._files:
            is_in_use = path in used and path not in spare
            if is_in_use or path.resolve() in linked or not _is_ours(path):
                continue
            name = FileName.of(path)
            base = path.with_name(path.stem.rpartition("@")[0] + SUFFIX) if name.release else None
            if base in used and path not in spare:
                continue
            owner = Owner.GONE if path in spare else self._owners.of(path)
            # This run could not write another release's file again, should its test be back.
            is_anothers = name.release != release if name.release else is_older
            if owner is Owner.GONE and is_anothers:
                owner = Owner.UNKNOWN
            yield path, owner

    def _delete(self, path: Path) -> str:
        try:
            path.unlink()
        except OSError as error:
            return f"cannot delete {short_path(path)}: {error.strerror}"
        with contextlib.suppress(OSError):  # This stops at the first folder that is not empty.
            for folder in path.relative_to(self._folder).parents[:-1]:
                (self._folder / folder).rmdir()
        return f"deleted {short_path(path)}"


class Owner(Enum):
    NOT_RUN = auto()
    UNKNOWN = auto()
    GONE = auto()


class Owners:
    """Says whether the test that an unused snapshot belongs to is gone."""

    def __init__(self, config: pytest.Config, inventory: Inventory) -> None:
        self._root, self._snapshots = config.rootpath, config.stash[OPTIONS].snapshot_folder
        self._inventory = inventory
        self._cache = getattr(config, "cache", None)
        self._seen: dict[str, list[str]] = {}
        """Each file that was used has a digest here, and then the names that its module defined."""
        if self._cache:
            self._seen = self._cache.get(_CACHE_KEY, {})
        self._source = functools.cache(self._read_source)
        self._git = functools.cache(_git)
        self._tests: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for nodeid, test in inventory.tests.items():
            function = test.names[0].partition("[")[0]
            self._tests[test.folder].setdefault(function, []).append(nodeid)

    def remember(self, used: Iterable[Path]) -> None:
        """Note whose files these are, for the day when their tests are gone."""
        if self._cache is None:
            return
        seen = dict(self._seen)
        for path in sorted(used):
            if text := _read(path):
                names = _defined_in(self._source(self._folder(path)), FileName.of(path))
                seen[os.path.relpath(path, self._root)] = [_digest(text), *names]
        if seen != self._seen:
            self._cache.set(_CACHE_KEY, seen)

    def of(self, snapshot: Path) -> Owner:
        folder, name = self._folder(snapshot), FileName.of(snapshot)
        inventory = self._inventory
        could_run = folder.partition("/")[0] == SWEEPS or modules_for(self._root, folder)
        if could_run and folder not in inventory.names:
            return Owner.NOT_RUN
        if cases := self._tests[folder].get(name.function):
            own = [nodeid for nodeid in cases if name.test in inventory.tests[nodeid].names]
            if all(map(inventory.has_finished, own)):
                return Owner.UNKNOWN
            return Owner.NOT_RUN
        # Projects that share a folder may share a file too.
        if not self._snapshots.resolve().is_relative_to(self._root.resolve()):
            return Owner.UNKNOWN
        words = set(re.findall(r"\w+", self._source(folder)))
        # The test may have joined those that the module inherits, imports or generates.
        if not all(words.issuperset(test.split(".")) for test in self._tests[folder]):
            return Owner.UNKNOWN
        removed = set(self._once_defined(snapshot)) - words - inventory.names.get(folder, set())
        if not removed or self._is_left_out_of_the_checkout(folder):
            return Owner.UNKNOWN
        return Owner.GONE

    def _is_left_out_of_the_checkout(self, folder: str) -> bool:
        """A sparse checkout lacks modules that are still in the project."""
        tracked = self._git(self._root, "ls-files", "-t", "--", *_module_paths(folder))
        return any(line.startswith("S") for line in tracked.splitlines())

    def _once_defined(self, snapshot: Path) -> list[str]:
        """Give those names of the file's test and classes that its module is known to have had."""
        digest, *names = self._seen.get(os.path.relpath(snapshot, self._root), [""])
        if digest == _digest(_read(snapshot)):  # Or else another project may have written it since.
            return names
        commit = self._last_commit(snapshot)
        if commit is None:
            return []
        source = ""
        for module in _module_paths(self._folder(snapshot)):
            source += self._git(self._root, "show", f"{commit}:./{module}")
        return _defined_in(source, FileName.of(snapshot))

    def _last_commit(self, snapshot: Path) -> str | None:
        """Find the commit that made the file what it is now, if one did."""
        folder = snapshot.parent
        log = self._git(folder, "log", "--format=/%H", "--name-only", "--relative", "--", ".")
        commit = None
        for line in log.splitlines():
            if line.startswith("/"):
                commit = line[1:]
            elif line == snapshot.name:
                then = self._git(folder, "show", f"{commit}:./{line}")
                return commit if then == _read(snapshot) else None
        return None

    def _folder(self, snapshot: Path) -> str:
        return snapshot.parent.relative_to(self._snapshots).as_posix()

    def _read_source(self, folder: str) -> str:
        return "\n".join(map(_read, modules_for(self._root, folder)))


def _defined_in(source: str, name: FileName) -> list[str]:
    defined = _definitions(source)
    return [part for part in name.function.split(".") if part in defined]


@functools.lru_cache(maxsize=1)  # A module's files come in a row.
def _definitions(source: str) -> set[str]:
    return set(re.findall(r"(?m)^[ \t]*(?:class|def|async def) +(\w+)", source))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _git(folder: Path, *arguments: str) -> str:
    """Give nothing if there is no git, no repository or no such file. Then nothing is proved."""
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        return subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, encoding="utf-8", errors="replace"
        )
    except (OSError, subprocess.CalledProcessError):
        return ""


def _module_paths(folder: str) -> tuple[str, str]:
    return f"{folder}.py", f"tests/{folder}.py"


def modules_for(root: Path, folder: str) -> list[Path]:
    """Find the test modules that a snapshot folder may belong to."""
    return [root / path for path in _module_paths(folder) if os.path.isfile(root / path)]


def _is_ours(path: Path) -> bool:
    try:
        document = files.read(path)
        return document is not None and document.format is not None and not path.is_symlink()
    except (OSError, UnusableSnapshot):
        return False
