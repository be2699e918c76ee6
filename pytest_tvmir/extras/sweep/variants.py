"""Derive further cases from those that a suite has for an operator.

An *origin* is one of the suite's own cases. A *variation* changes one thing about a case, such as
a dtype. A *variant* is an origin after some variations. Their names identify it, so another process
can make it again.
"""

from __future__ import annotations

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, TypeVar

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.report.words import in_turns

Draft = TypeVar("Draft")
"""A suite's own description of a case, which is easy to vary."""
T = TypeVar("T")

CROPPED = "short axes"
"""The name of the variation that makes the inputs small."""
TIME_LIMIT = 10.0
"""The seconds that one variant gets by default. Variants are tiny, and some do hang."""
# A variant with one variation is given at most this many second ones. Stored sweeps depend on it.
_PAIRS_OF_A_SINGLE = 4


class Variant(NamedTuple):
    origin: str
    variations: tuple[str, ...] = ()

    @classmethod
    def labelled(cls, label: str) -> Variant:
        origin, *variations = label.split("; ")
        return cls(origin, tuple(variations))

    @property
    def label(self) -> str:
        return "; ".join([self.origin, *self.variations])

    @property
    def key(self) -> tuple[str, frozenset[str]]:
        """Identify the variant whatever the order of its variations, which seldom matters."""
        return self.origin, frozenset(self.variations)

    @property
    def parent(self) -> Variant:
        """Return the variant without its last variation."""
        return Variant(self.origin, self.variations[:-1])

    def then(self, variation: str) -> Variant:
        return Variant(self.origin, (*self.variations, variation))


@dataclass(frozen=True)
class Variation(Generic[Draft]):
    kind: str
    """The kinds take turns, so that one with many members does not use up a budget."""
    name: str
    draft: Draft


class Variants(ABC, Generic[Draft]):
    """The variants of one operator."""

    swept: ClassVar[int]
    """How many variants a sweep takes of an operator, for each of --tvm-sweep-samples."""
    searched: ClassVar[int]
    """How many a search of a patch tries over all operators, for each of --tvm-sweep-samples."""
    built: ClassVar[int]
    """How many of those it builds at most."""
    lowering_cost: ClassVar[int]
    """How many times longer a variant takes if it is lowered as well as imported."""

    kinds_in_a_call: ClassVar[Collection[str]]
    """The text of a case's call shows these kinds of variation. Others are named after it."""

    def __init__(self, operator: str, plain_tests: Sequence[tuple[str, str]]) -> None:
        self.operator = operator
        self.plain_tests = plain_tests
        """The sweep and the name of each test that runs the origins as they are.

        The name is empty for origins that come from the operator's schema.
        """
        self.is_searched = False
        """A search may try more variations. A sweep may not, since its snapshots name them."""
        self._listed: dict[Variant, dict[str, Variation[Draft]]] = {}

    @abstractmethod
    def _find_origins(self) -> Mapping[str, Draft]:
        """Return the origins by name, the simplest first."""

    @abstractmethod
    def _vary(self, draft: Draft) -> Iterator[Variation[Draft]]:
        """Yield every variation that might be valid."""

    @abstractmethod
    def _case_of(self, draft: Draft) -> Case: ...

    @abstractmethod
    def _is_valid(self, draft: Draft) -> bool: ...

    @cached_property
    def origins(self) -> Mapping[str, Draft]:
        return self._find_origins()

    def origins_from(self, sweeps: Collection[str]) -> list[str]:
        """Name the origins that stand for the cases of these plain sweeps."""
        return list(self.origins)

    def exists(self, variant: Variant) -> bool:
        if not variant.variations:
            return variant.origin in self.origins
        parent = variant.parent
        return self.exists(parent) and variant.variations[-1] in self._variations(parent)

    def is_valid(self, variant: Variant) -> bool:
        """Ask the reference. It may also raise or crash, which means the same as False."""
        return self._is_valid(self._draft(variant))

    def case(self, variant: Variant) -> Case:
        case = self._case_of(self._draft(variant))
        words = [case.call or self.operator]
        so_far = Variant(variant.origin)
        for name in variant.variations:
            if self._variations(so_far)[name].kind not in self.kinds_in_a_call:
                words.append(name)
            so_far = so_far.then(name)
        return replace(case, call="; ".join(words))

    def in_order(self, origins: Iterable[str]) -> Iterator[Variant]:
        """Yield two variants with one variation for each that has two. Some are invalid."""
        by_kind: dict[str, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
        for origin in map(Variant, origins):
            by_kind[""][origin.origin].append(origin)
            for name, variation in self._variations(origin).items():
                by_kind[variation.kind][name].append(origin.then(name))

        def each_name_in_turn(by_name: Mapping[str, list[Variant]]) -> Iterator[Variant]:
            # Each variation is tried on one origin before any is tried on a second.
            return in_turns(self._shuffled(by_name[name]) for name in self._shuffled(by_name))

        singles = list(in_turns(each_name_in_turn(by_kind[k]) for k in self._shuffled(by_kind)))

        def pairs() -> Iterator[Variant]:
            for place in range(_PAIRS_OF_A_SINGLE):
                for single in singles:
                    yield from itertools.islice(self.children(single), place, place + 1)

        remaining = iter(singles)
        seen = set()
        for variant in in_turns([remaining, remaining, pairs()]):
            if variant.key not in seen:
                seen.add(variant.key)
                yield variant

    def children(self, parent: Variant) -> Iterator[Variant]:
        """Yield the variants that have one more variation."""
        by_kind = defaultdict(list)
        for name, variation in self._variations(parent).items():
            if name not in parent.variations:
                by_kind[variation.kind].append(parent.then(name))
        kinds = self._shuffled(by_kind, parent.label)
        return in_turns(self._shuffled(by_kind[kind]) for kind in kinds)

    def simpler(self, variant: Variant) -> Iterator[Variant]:
        """Yield the variant without each of its variations, and then with small inputs."""
        if CROPPED in variant.variations:
            return
        for left_out in variant.variations:
            others = tuple(name for name in variant.variations if name != left_out)
            if self.exists(Variant(variant.origin, others)):
                yield Variant(variant.origin, others)
        if self.exists(variant.then(CROPPED)):
            yield variant.then(CROPPED)

    def simplest(self, variants: Iterable[Variant]) -> Variant:
        places = {origin: place for place, origin in enumerate(self.origins)}
        return min(variants, key=lambda each: (len(each.variations), places[each.origin]))

    def forget(self) -> None:
        """Free the drafts, of which a whole sweep would keep millions."""
        self._listed.clear()

    def _draft(self, variant: Variant) -> Draft:
        if not variant.variations:
            return self.origins[variant.origin]
        return self._variations(variant.parent)[variant.variations[-1]].draft

    def _variations(self, variant: Variant) -> dict[str, Variation[Draft]]:
        if variant not in self._listed:
            self._listed[variant] = {each.name: each for each in self._vary(self._draft(variant))}
        return self._listed[variant]

    def _shuffled(self, items: Iterable[T], seed: str = "") -> Sequence[T]:
        """Sort by a digest, so that one more item does not reorder the others."""
        # The digest is of an item's repr, so renaming `Variant` or a field reorders every sweep.
        return sorted(
            items,
            key=lambda item: hashlib.sha256(ascii((item, self.operator, seed)).encode()).digest(),
        )


def keep_valid(items: Sequence[T], is_valid: Callable[[T], bool], timeout: float | None) -> list[T]:
    """Return the valid items. They are tried in a child, since an invalid one may crash or hang."""
    from pytest_tvmir.check.running.supervisor import guarded_map

    def tried(item: T) -> bool:
        with Attempt():
            return is_valid(item)
        return False

    return list(itertools.compress(items, guarded_map(tried, items, timeout)))
