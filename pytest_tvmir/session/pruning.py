"""Find the snapshots that no test owns, and delete them if asked. In doubt, a file is owned."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pytest

from pytest_tvmir.core.locations import short_path
from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.reporting.summary import listed
from pytest_tvmir.session.options import OPTIONS
from pytest_tvmir.snapshots import document
from pytest_tvmir.snapshots.paths import SUFFIX, SWEEPS, claims_covering, module_folder

_VARIANT = re.compile(r"@(\d+)\.(\d+)$")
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
    def __init__(
        self,
        config: pytest.Config,
        run: RunRecord,
        claims: Collection[str],
        modules: Collection[str],
    ) -> None:
        self._config, self._run, self._claims = config, run, claims
        self._options = config.stash[OPTIONS]
        self._folder = self._options.snapshot_folder
        root = config.rootpath
        self._ran = {module_folder(root / name, root) for name in modules if name.endswith(".py")}
        self._ran |= {(SWEEPS, check.sweep) for check in run.checks if check.sweep}

    def finish(self, exitstatus: int) -> list[str]:
        """Gives the lines for the summary."""
        is_asked, reason = self._config.getoption("tvm_prune"), self._why_partial()
        if is_asked and not reason and exitstatus != pytest.ExitCode.OK:
            reason = "the run is not green"
        if reason:
            return [f"--tvm-prune refused, and deleted nothing: {reason}"] if is_asked else []
        orphans = sorted(self._orphans())
        if is_asked:
            return [self._delete(path) for path in orphans] or [
                "--tvm-prune found nothing to delete"
            ]
        verbose = self._config.get_verbosity() > 0
        lines = list(listed("no test owns", [short_path(path) for path in orphans], verbose))
        return [*lines, "--tvm-prune deletes them"] if lines else []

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
        if config.args_source is not pytest.Config.ArgsSource.TESTPATHS:
            modules = (
                module for folder in self._snapshot_folders() for module in self._modules(folder)
            )
            if not all(folder.is_dir() for folder in folders) or not all(
                any(module.resolve().is_relative_to(folder) for folder in folders)
                for module in modules
            ):
                return f"a run of {' '.join(config.args)} alone is a partial run"
        return None

    def _snapshot_folders(self) -> set[tuple[str, ...]]:
        return {
            path.parent.relative_to(self._folder).parts for path in self._folder.rglob(f"*{SUFFIX}")
        }

    def _modules(self, folder: tuple[str, ...]) -> list[Path]:
        """The test modules that a snapshot folder may be for."""
        root, name = self._config.rootpath, "/".join(folder) + ".py"
        return [path for path in (root / name, root / "tests" / name) if path.is_file()]

    def _orphans(self) -> Iterator[Path]:
        checks, versions = self._run.checks, self._run.versions
        used = {name for check in checks for name in check.files}
        spare = {check.spare_variant for check in checks}
        base_release = self._options.base_release
        is_older = bool(versions and base_release and versions.release < base_release)
        for path in self._folder.rglob(f"*{SUFFIX}"):
            name = path.relative_to(self._folder)
            folder, variant = name.parent.parts, _VARIANT.search(path.stem)
            release = variant and (int(variant[1]), int(variant[2]))
            is_anothers = release != (versions and versions.release) if variant else is_older
            # A ~ marks a folder whose module cannot be told from its name.
            is_gone = not (
                self._modules(folder) or folder[:1] == (SWEEPS,) or "~" in str(name.parent)
            )
            is_owned = name.as_posix() in used or any(
                c in self._claims for c in claims_covering(name)
            )
            is_orphan = is_gone or (folder in self._ran and not is_owned and not is_anothers)
            if (
                name.as_posix() in spare or (is_orphan and name.as_posix() not in used)
            ) and _is_ours(path):
                yield path

    def _delete(self, path: Path) -> str:
        try:
            path.unlink()
        except OSError as error:
            return f"cannot delete {short_path(path)}: {error.strerror}"
        with contextlib.suppress(OSError):  # Up to the first folder that is not empty.
            for folder in path.relative_to(self._folder).parents[:-1]:
                (self._folder / folder).rmdir()
        return f"deleted {short_path(path)}"


def _is_ours(path: Path) -> bool:
    try:
        return not path.is_symlink() and document.is_ours(path.read_bytes())
    except OSError:
        return False
