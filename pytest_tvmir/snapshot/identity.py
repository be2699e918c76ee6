"""Tests as their snapshots know them: their names, and which ones a run has finished."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_tvmir.snapshot.files import TestIdentity, module_folder

_FOLDED_NAMES = pytest.StashKey[Counter[str]]()


class GeneratedItem(pytest.Item):
    """A test that a mode has made, and that has no module."""

    snapshot_folder: tuple[str, ...]
    selecting_arguments: tuple[str, ...]
    """The command-line arguments that run it."""


def note_children(
    collector: pytest.Collector, children: Sequence[pytest.Item | pytest.Collector]
) -> None:
    """Call this before any selection, so that a file's name never depends on which tests run."""
    if not isinstance(collector, pytest.Directory | pytest.Session):
        collector.stash[_FOLDED_NAMES] = Counter(child.name.lower() for child in children)


def folder_of(node: pytest.Item | pytest.Collector) -> tuple[str, ...]:
    own = getattr(node, "snapshot_folder", None)  # What a mode has made has no module.
    return own or module_folder(node.path, node.config.rootpath)


def _name_of_one_run(item: pytest.Item) -> str:
    """Take out of a test's name what pytest-repeat or pytest-flakefinder has added."""
    function, bracket, id = item.name.removesuffix("]").partition("[")
    for name, value in getattr(getattr(item, "callspec", None), "params", {}).items():
        if name == "__pytest_repeat_step_number":
            id = re.sub(rf"(^|-){value + 1}-\d+$", "", id)
        elif name.startswith("__flakefinder_"):
            id = re.sub(rf"^{value}(-|$)", "", id)
        else:
            continue
        bracket = bracket if id else ""
    return f"{function}[{id}]" if bracket else function


def identify(item: pytest.Item) -> TestIdentity:
    chain = [node for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    function, bracket, parameters = _name_of_one_run(item).partition("[")
    return TestIdentity(
        folder=folder_of(item),
        test=".".join([*(node.name for node in chain[:-1]), function]),
        id=parameters[:-1] if bracket else None,
        has_case_twin=any(
            node.parent.stash.get(_FOLDED_NAMES, Counter())[node.name.lower()] > 1
            for node in chain
            if node.parent is not None
        ),
    )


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
