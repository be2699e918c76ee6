"""Decide whether the test that an unused snapshot belongs to is gone.

A snapshot's name has up to three parts: a test, a parameter id and a check. Take the first part
that this run did not see. It is gone if the module writes out all names of that kind, and does not
spell this one. Otherwise another machine may still make it, and the file stays.
"""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

import pytest
from _pytest.config.findpaths import load_config_dict_from_file

from pytest_tvmir.core.records import RunRecord
from pytest_tvmir.session.inventory import Inventory
from pytest_tvmir.session.module_source import ModuleSource
from pytest_tvmir.snapshots.paths import SWEEPS, FileName

_CONFIG_FILES = ("*pytest.ini", "*pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class Owner(Enum):
    NOT_RUN = auto()
    UNKNOWN = auto()
    GONE = auto()


class Owners:
    def __init__(self, root: Path, snapshots: Path, inventory: Inventory, run: RunRecord) -> None:
        self._root, self._snapshots, self._inventory = root, snapshots, inventory
        self._source = functools.cache(lambda folder: ModuleSource(root, modules_for(root, folder)))
        self._checks: dict[str, list[str]] = defaultdict(list)
        for check in run.checks:
            self._checks[check.test].append(check.name or "")
        self._functions: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for nodeid, test in inventory.tests.items():
            function = test.names[0].partition("[")[0]
            self._functions[test.folder].setdefault(function, []).append(nodeid)

    def of(self, snapshot: Path) -> Owner:
        folder = snapshot.parent.relative_to(self._snapshots).as_posix()
        owner = self._in_this_project(folder, FileName.of(snapshot))
        return Owner.UNKNOWN if owner is Owner.GONE and self._may_be_shared(folder) else owner

    def _in_this_project(self, folder: str, name: FileName) -> Owner:
        inventory, tests = self._inventory, self._inventory.tests
        if folder not in inventory.names:
            if modules_for(self._root, folder) or folder.partition("/")[0] == SWEEPS:
                return Owner.NOT_RUN
            return Owner.UNKNOWN if "~" in folder else Owner.GONE
        source, function = self._source(folder), name.function.rpartition(".")[2]

        def judge(missing: str, seen: Iterable[str], may_be_computed: bool) -> Owner:
            # A name with "~" has been shortened or escaped, so it cannot be looked up.
            may_exist = may_be_computed or "~" in missing or source.spells(missing)
            return Owner.UNKNOWN if may_exist or not all(map(source.spells, seen)) else Owner.GONE

        if not (cases := self._functions[folder].get(name.function)):
            # A test may be imported or inherited, and so be defined without being spelled.
            missing = ".".join(set(name.function.split(".")) - inventory.names[folder])
            return judge(missing, self._functions[folder], source.computes_test_names)
        if not (own := [nodeid for nodeid in cases if name.test in tests[nodeid].names]):
            # With an empty list of parameters, nothing runs and no id is made.
            has_ids = any(map(inventory.has_finished, cases))
            is_fixed = has_ids and all(tests[nodeid].has_fixed_ids for nodeid in cases)
            if not name.id:  # The test had no parameters when this file was written.
                return Owner.GONE if is_fixed else Owner.UNKNOWN
            is_computed = not is_fixed or source.computes_ids(function)
            return judge(name.id, (tests[nodeid].names[1] for nodeid in cases), is_computed)
        if not all(map(inventory.has_finished, own)):
            return Owner.NOT_RUN
        checks = self._checks[own[0]]
        if name.check is None:  # This check has no name to look up.
            may_check = tests[own[0]].has_fixture or source.calls_check(function)
            return Owner.UNKNOWN if may_check else Owner.GONE
        skipped_its_checks = tests[own[0]].has_fixture and not checks
        return judge(
            name.check, checks, skipped_its_checks or source.computes_check_names(function)
        )

    def _may_be_shared(self, folder: str) -> bool:
        snapshots = self._snapshots.resolve()
        return not snapshots.is_relative_to(self._root.resolve()) or any(
            modules_for(place, folder) and _may_use(place, snapshots) for place in self._neighbours
        )

    @functools.cached_property
    def _neighbours(self) -> list[Path]:
        """List the folders in, above and beside this project. Each may be another project."""
        root = self._root.resolve()
        places = [*root.parents, *root.parent.glob("*/")]
        for place, folders, _ in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".")]
            places.append(Path(place))
        return [place for place in places if place.resolve() != root]


def _may_use(project: Path, snapshots: Path) -> bool:
    for file in (file for pattern in _CONFIG_FILES for file in project.glob(pattern)):
        try:
            setting = (load_config_dict_from_file(file) or {}).get("tvm_snapshot_dir", "snapshots")
        except (OSError, ValueError, pytest.UsageError, pytest.fail.Exception):
            return True
        # pytest 9 wraps each value.
        if (project / str(getattr(setting, "value", setting))).resolve() == snapshots:
            return True
    return False


def modules_for(root: Path, folder: str) -> list[Path]:
    """Find the test modules that a snapshot folder may belong to."""
    paths = root / f"{folder}.py", root / "tests" / f"{folder}.py"
    return [path for path in paths if os.path.isfile(path)]
