"""List the snapshots whose tests are certainly gone, and delete them if asked."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.reporting.words import listed
from pytest_tvmir.session.inventory import Inventory
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.session.owners import Owner, Owners, modules_for
from pytest_tvmir.snapshots import files
from pytest_tvmir.snapshots.document import UnusableSnapshot
from pytest_tvmir.snapshots.paths import SUFFIX, FileName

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
        is_asked, reason = self._config.getoption("tvm_prune"), self._why_partial()
        if is_asked and not reason and exitstatus != pytest.ExitCode.OK:
            reason = "the run is not green"
        if reason:
            return [f"--tvm-prune refused, and deleted nothing: {reason}"] if is_asked else []
        found = dict(self._unused())
        orphans, uncertain = (
            [path for path in sorted(found) if found[path] is owner]
            for owner in (Owner.GONE, Owner.UNKNOWN)
        )
        verbose = self._config.get_verbosity() > 0
        kept = listed(
            "kept, as its test may still exist:", list(map(short_path, uncertain)), verbose
        )
        if is_asked:
            return [
                *(list(map(self._delete, orphans)) or ["--tvm-prune found nothing to delete"]),
                *kept,
            ]
        lines = list(listed("no test owns", list(map(short_path, orphans)), verbose))
        return [*lines, *(["--tvm-prune deletes them"] if lines else []), *kept]

    def _why_partial(self) -> str | None:
        config = self._config
        if self._run.is_cut_short:
            return "the run was cut short"
        for option, flag in _SELECTING_OPTIONS.items():
            if config.getoption(option, None):
                return f"{flag} makes this a partial run"
        # A project's standing -m is its full run, and the tests left out keep their files.
        if (marks := config.getoption("markexpr")) and marks not in {
            option.removeprefix("-m") for option in config.getini("addopts")
        }:
            return "-m makes this a partial run"
        folders = [Path(config.invocation_params.dir, name).resolve() for name in config.args]
        is_whole = config.args_source is pytest.Config.ArgsSource.TESTPATHS or (
            all(folder.is_dir() for folder in folders)
            and all(
                any(map(module.resolve().is_relative_to, folders)) for module in self._modules()
            )
        )
        if not is_whole:
            return f"a run of {' '.join(config.args)} alone is a partial run"
        return None

    def _modules(self) -> list[Path]:
        folders = {path.parent.relative_to(self._folder).as_posix() for path in self._files}
        return [module for name in folders for module in modules_for(self._config.rootpath, name)]

    @functools.cached_property
    def _files(self) -> list[Path]:
        return list(self._folder.rglob(f"*{SUFFIX}"))

    def _unused(self) -> Iterator[tuple[Path, Owner]]:
        checks, versions, base_release = (
            self._run.checks,
            self._run.versions,
            self._options.base_release,
        )
        used = self._used
        spare = {self._folder / check.spare_variant for check in checks if check.spare_variant}
        linked = {path.resolve() for path in self._files if path.is_symlink()}
        linked |= {path.resolve() for path in used if path.parent.is_symlink()}
        release = versions and versions.exact_release
        is_older = bool(release and base_release and release < base_release)
        for path in self._files:
            if (
                (path in used and path not in spare)
                or path.resolve() in linked
                or not _is_ours(path)
            ):
                continue
            name = FileName.of(path)
            base = path.with_name(path.stem.rpartition("@")[0] + SUFFIX) if name.release else None
            if base in used and path not in spare:
                continue
            owner = Owner.GONE if path in spare else self._owners.of(path)
            # This run could not write another release's file again, should its test be back.
            is_anothers = name.release != release if name.release else is_older
            yield path, Owner.UNKNOWN if owner is Owner.GONE and is_anothers else owner

    def _delete(self, path: Path) -> str:
        try:
            path.unlink()
        except OSError as error:
            return f"cannot delete {short_path(path)}: {error.strerror}"
        with contextlib.suppress(OSError):  # This stops at the first folder that is not empty.
            for folder in path.relative_to(self._folder).parents[:-1]:
                (self._folder / folder).rmdir()
        return f"deleted {short_path(path)}"


def _is_ours(path: Path) -> bool:
    try:
        document = files.read(path)
        return document is not None and document.format is not None and not path.is_symlink()
    except (OSError, UnusableSnapshot):
        return False
