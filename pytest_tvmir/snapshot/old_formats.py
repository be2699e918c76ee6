"""What snapshots of formats 1 and 2 could not say, so that they still compare."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from pytest_tvmir.core.failure import Reason
from pytest_tvmir.snapshot.format import BugLine, Entry

WEIGHT_NAMES = re.compile(r'(?<=weight\()"(?:[^"\\]|\\.)*"(?: \| "(?:[^"\\]|\\.)*")*')
_TRANSPOSITION = re.compile(r'\.transpose\(\d, \d, \d, \d\)(?="$)')
_SUPPLIED_WEIGHTS = re.compile(r"\n(?:supplied\(.*\n)+\Z")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def as_stored_in(format: int, entry: Entry, old: Entry) -> Entry:
    """Give `entry` without the differences from `old` that are due to the format alone."""
    if format <= 2 and entry.ir != old.ir:
        entry = replace(entry, ir=ir_as_format_2_had_it(entry.ir))
    if format == 1:
        entry = _as_format_1_had_it(entry, old)
    return entry


def _as_format_1_had_it(entry: Entry, old: Entry) -> Entry:
    ir = old.ir if _differs_in_weight_names_alone(old.ir, entry.ir) else entry.ir
    entry = replace(entry, ir=ir, not_run=())
    # Sweeps did not judge ties, and took drift for a bug.
    was_not_judged = old.unverified == Reason.TIES.value
    was_blamed = entry.unverified == Reason.DRIFT.value and old.bugs == (BugLine("NumericsError"),)
    return old if (was_not_judged or was_blamed) and ir == old.ir else entry


def _differs_in_weight_names_alone(old: str, new: str) -> bool:
    """A weight that lay unaligned in memory was listed with all others of the same value."""
    pairs = zip(WEIGHT_NAMES.findall(old), WEIGHT_NAMES.findall(new), strict=False)
    return (
        old != new
        and WEIGHT_NAMES.sub("", old) == WEIGHT_NAMES.sub("", new)
        and all(set(now.split(" | ")) <= set(then.split(" | ")) for then, now in pairs)
    )


def ir_as_format_2_had_it(ir: str) -> str:
    """Formats 1 and 2 did not show how an importer had arranged the weights."""

    def without_transpositions(names: re.Match[str]) -> str:
        plain = (_TRANSPOSITION.sub("", name) for name in _STRING.findall(names[0]))
        return " | ".join(sorted(plain, key=json.loads))

    return WEIGHT_NAMES.sub(without_transpositions, _SUPPLIED_WEIGHTS.sub("", ir))
