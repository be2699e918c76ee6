"""The closing summary of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_tvmir.records import CheckRecord, Versions

_LISTED_FILES = 20


def summary_lines(
    records: Sequence[CheckRecord], versions: Versions, verbose: bool = False
) -> Iterator[str]:
    verdicts = Counter(record.verdict for record in records)
    written = sorted(record.snapshot for record in records if record.written)
    counts = [
        f"{plural(len(records) - verdicts['skipped'], 'check')} run",
        f"{len(written)} written",
        f"{verdicts['unverified']} unverified",
        plural(verdicts["known bug"], "known bug"),
        *(
            f"{verdicts[verdict]} {verdict}"
            for verdict in ("failed", "no device", "skipped")
            if verdicts[verdict]
        ),
    ]
    if verdicts["unchanged"]:
        counts.append(
            f"{verdicts['unchanged']} not run, as the IR is unchanged (--tvm-run=changed)"
        )
    yield ", ".join(counts)
    yield from listed("wrote", written, verbose)
    withheld = sorted(r.snapshot for r in records if r.staged and not r.written)
    yield from listed("not written, as its test did not end well:", withheld, verbose)
    yield from sorted({note for record in records for note in record.notes})
    yield f"TVM {versions.tvm} at {versions.tvm_path}"
    yield f"torch {versions.torch} at {versions.torch_path}"


def listed(label: str, paths: Sequence[str], verbose: bool) -> Iterator[str]:
    shown = paths if verbose else paths[:_LISTED_FILES]
    yield from (f"{label} {path}" for path in shown)
    if len(shown) < len(paths):
        yield f"... and {len(paths) - len(shown)} more; -v lists them all"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
