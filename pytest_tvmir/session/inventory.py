"""The inventory lists the tests that a run collected and finished. Pruning relies on it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_tvmir.session.identity import folder_of, identify


class Collected(NamedTuple):
    folder: str
    names: tuple[str, ...]
    """Its snapshots start with one of these. Older files keep the blanks in a name."""


class Inventory:
    """The inventory covers only the modules that have a folder of snapshots."""

    def __init__(self) -> None:
        self.tests: dict[str, Collected] = {}
        """This holds each collected test by its node id, even if it was then deselected."""
        self.names: dict[str, set[str]] = {}
        """This holds the names that each imported module and its classes define, by folder."""
        self._passed: set[str] = set()
        self._stopped: set[str] = set()

    def add(
        self,
        collector: pytest.Collector,
        children: Sequence[pytest.Item | pytest.Collector],
        snapshots: Path,
    ) -> None:
        if isinstance(collector, pytest.Directory | pytest.Session) or not snapshots.is_dir():
            return
        folder = "/".join(folder_of(collector))
        if not (snapshots / folder).is_dir():
            return
        names = self.names.setdefault(folder, set())
        if isinstance(collector, pytest.Module):
            members = vars(collector.obj)
            classes = [member for member in members.values() if inspect.isclass(member)]
            names.update(members, *map(dir, classes))
        for item in children:
            if isinstance(item, pytest.Item):
                stems = tuple(identify(item).path(keeps_blanks=b).stem for b in (False, True))
                self.tests[item.nodeid] = Collected(folder, stems)

    def observe(self, report: pytest.TestReport) -> None:
        if not report.passed or hasattr(report, "wasxfail"):
            self._stopped.add(report.nodeid)
        elif report.when == "call":
            self._passed.add(report.nodeid)

    @property
    def has_passes(self) -> bool:
        return bool(self._passed)

    def has_finished(self, nodeid: str) -> bool:
        """Tell whether the test passed, and so did not stop before one of its checks."""
        return nodeid in self._passed and nodeid not in self._stopped

    def as_plain_data(self) -> dict[str, Any]:
        """Under xdist the workers collect, and send this to the controller, which prunes."""
        return {
            "tests": {nodeid: tuple(t) for nodeid, t in self.tests.items()},
            "names": self.names,
        }

    def merge(self, plain: Mapping[str, Any]) -> None:
        self.tests |= {nodeid: Collected(*test) for nodeid, test in plain.get("tests", {}).items()}
        self.names |= plain.get("names", {})
