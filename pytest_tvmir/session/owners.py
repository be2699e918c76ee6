"""Whether the test that a snapshot belongs to is gone."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.session.census import Census
from pytest_tvmir.session.module_source import ModuleSource
from pytest_tvmir.snapshots.paths import SWEEPS, FileName

_CONFIG_FILES = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_FOLDER_SETTING = re.compile(r"""^\s*tvm_snapshot_dir\s*=\s*["']?([^"'\n]*[^"'\s])""", re.MULTILINE)


class Owner(Enum):
    THERE = auto()
    """It exists, or the run has not looked."""
    PERHAPS_GONE = auto()
    GONE = auto()


class Owners:
    def __init__(self, root: Path, snapshots: Path, census: Census, run: RunRecord) -> None:
        self._root, self._snapshots, self._census = root, snapshots, census
        self._with_checks = {check.test for check in run.checks}
        self._by_function: dict[tuple[str, str], list[str]] = defaultdict(list)
        for nodeid, test in census.tests.items():
            self._by_function[test.folder, test.names[0].partition("[")[0]].append(nodeid)
        self._source = functools.cache(lambda folder: ModuleSource(root, modules_for(root, folder)))

    def of(self, snapshot: Path) -> Owner:
        """For one that no check of this run has used."""
        folder = snapshot.parent.relative_to(self._snapshots).as_posix()
        name = FileName.of(snapshot)
        if nodeids := self._by_function.get((folder, name.function)):
            owner = self._of_collected(folder, name, nodeids)
        else:
            owner = self._of_uncollected(folder, name)
        if owner is Owner.GONE and any(modules_for(root, folder) for root in self._other_roots):
            return Owner.PERHAPS_GONE
        return owner

    def _of_collected(self, folder: str, name: FileName, nodeids: Sequence[str]) -> Owner:
        census = self._census
        own = [nodeid for nodeid in nodeids if name.test in census.tests[nodeid].names]
        source, function = self._source(folder), name.function.rpartition(".")[2]
        if not own:  # With an empty list of parameters, nothing runs and no id is made.
            is_sure = (
                any(map(census.has_finished, nodeids))
                and all(census.tests[nodeid].has_fixed_ids for nodeid in nodeids)
                and not (name.id and source.may_have_id(function, name.id))
            )
        elif not all(map(census.has_finished, own)):
            return Owner.THERE
        else:  # The check may stand behind a condition.
            is_idle = census.tests[own[0]].has_fixture and own[0] not in self._with_checks
            is_sure = not (is_idle or source.may_make_check(function, name.check))
        return Owner.GONE if is_sure else Owner.PERHAPS_GONE

    def _of_uncollected(self, folder: str, name: FileName) -> Owner:
        if folder in self._census.names:
            defined, source = self._census.names[folder], self._source(folder)
            is_sure = "~" not in name.function and not all(
                part in defined or source.may_define(part) for part in name.function.split(".")
            )
        elif modules_for(self._root, folder) or folder.partition("/")[0] == SWEEPS:
            return Owner.THERE
        else:
            is_sure = "~" not in folder  # That marks a name from which the module's cannot be told.
        # A folder outside the project may serve projects that nothing here knows of.
        is_ours_alone = self._snapshots.resolve().is_relative_to(self._root.resolve())
        return Owner.GONE if is_sure and is_ours_alone else Owner.PERHAPS_GONE

    @functools.cached_property
    def _other_roots(self) -> list[Path]:
        """The projects in, around or beside this one that use the same folder."""
        root = self._root.resolve()
        places = [*root.parents, *root.parent.glob("*/")]
        for place, folders, _ in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".")]
            places.append(Path(place))
        return [
            place for place in places if place.resolve() != root and self._shares_the_folder(place)
        ]

    def _shares_the_folder(self, project: Path) -> bool:
        for name in _CONFIG_FILES:
            with suppress(OSError):
                setting = _FOLDER_SETTING.search((project / name).read_text(errors="replace"))
                if (
                    project / (setting[1] if setting else "snapshots")
                ).resolve() == self._snapshots.resolve():
                    return True
        return False


def modules_for(root: Path, folder: str) -> list[Path]:
    """The test modules that a snapshot folder may be for."""
    return [
        path for path in (root / f"{folder}.py", root / "tests" / f"{folder}.py") if path.is_file()
    ]
