"""What one TVM made of one case, as plain data that can cross processes and be cached."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_tvmir.core.outcome import LoweredBy

WRONG_AT_RUN_TIME = "wrong at run time"


@dataclass(frozen=True)
class Observation:
    text: str | None = None
    """The IR that the importer or the test's passes made, or None if they failed."""
    matched: Sequence[str] = ()
    """The names of the targets on which it was right."""
    right_on_own_inputs: Sequence[str] = ()
    """Those targets, and the ones on which only a further input was wrong."""
    symptoms: Sequence[str] = ()
    """How each failure showed, with no value, path or message in it."""
    is_wrong: bool = False
    """Whether those failures are TVM's fault."""
    wrong_outputs: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The outputs that differ, by the target and the inputs of each failure."""
    lowered: Mapping[str, str] = field(default_factory=dict)
    """A digest of the lowered IR, by target."""
    passes: Mapping[str, Sequence[LoweredBy]] = field(default_factory=dict)
    """The IR after each pass of the build, by target, if that was asked for."""
    is_lowered: bool = False
    """Whether the build got to its end for at least one target."""
    lines: Sequence[tuple[str, int]] = ()
    """The lines of the edited functions that a screened variant ran."""
    verdict: str = "not run"
    """For reports: right, unsupported, an error's class, not judged or not run."""
    detail: str = ""
    """For reports: what was expected and what TVM gave, in one line."""

    @property
    def is_refused(self) -> bool:
        """Whether TVM gave an error in place of code to run."""
        if self.text is None:
            return True
        has_run = self.right_on_own_inputs or WRONG_AT_RUN_TIME in self.symptoms
        return self.is_wrong and not has_run

    def lowered_as(self, other: Observation) -> Observation:
        return replace(
            self, lowered=other.lowered, passes=other.passes, is_lowered=other.is_lowered
        )


def digest(texts: Sequence[LoweredBy]) -> str:
    return hashlib.sha256("\n".join(each.text for each in texts).encode()).hexdigest()
