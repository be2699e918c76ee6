"""A pytest item as its snapshots are named."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pytest

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.variants import Variant, Variants
from pytest_tvmir.snapshots.paths import TestIdentity, module_folder

_FOLDED_NAMES = pytest.StashKey[Counter[str]]()
EDITED_OPERATORS = pytest.StashKey[Sequence[str]]()
"""Under --tvm-against, these get cases from their schemas if the suites have none."""
GENERATED_SWEEPS = ("passes", "gradients", "tir")


class GeneratedItem(pytest.Item):
    """A test that a mode has made, and that has no module."""

    snapshot_folder: tuple[str, ...]
    selecting_arguments: tuple[str, ...]
    """The command-line arguments that run it."""


class SweepItem(GeneratedItem):
    """One operator or pass of a sweep."""

    variants: Variants[Any] | None = None
    """It is set for an operator in a sweep of variants."""
    requested: list[Variant] | None = None
    """It is set if the command line has the test's id, and holds the variants that it names."""

    suite: str

    def cases(
        self, labels: Collection[str] | None = None, is_deep: bool = False
    ) -> Mapping[str, Case]:
        """Make the cases that --tvm-against needs: those with some labels, or else its own choice.

        A generated sweep chooses a few, which show what code it reaches, or with `is_deep` many.
        """
        raise NotImplementedError

    def plain_neighbours(self, sweeps: Collection[str]) -> list[str]:
        """Give the ids of all tests of its sweep, or of those in `sweeps` that its sweep varies."""
        raise NotImplementedError


def sweep_id(suite: str, *operator: str) -> str:
    """Give the node id of a sweep, or of one of its operators."""
    return "::".join([f"sweep-{suite}", *operator])


def note_children(
    collector: pytest.Collector, children: Sequence[pytest.Item | pytest.Collector]
) -> None:
    """Called before any selection, so that a file's name never depends on which tests run."""
    if not isinstance(collector, pytest.Directory | pytest.Session):
        collector.stash[_FOLDED_NAMES] = Counter(child.name.lower() for child in children)


def folder_of(node: pytest.Item | pytest.Collector) -> tuple[str, ...]:
    own = getattr(node, "snapshot_folder", None)  # What a mode has made has no module.
    return own or module_folder(node.path, node.config.rootpath)


def _name_of_one_run(item: pytest.Item) -> str:
    """Less the part of its id by which pytest-repeat or pytest-flakefinder tells repeats apart."""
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
