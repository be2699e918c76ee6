"""The state of one sample, and the text of an operator's snapshot."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pytest_tvmir.core.records import Failure
from pytest_tvmir.snapshots.document import KNOWN_BUG, UNVERIFIED, header

RIGHT = "# right\n"
_SAMPLE = "# sample "
_UNSUPPORTED = re.compile(
    r"Unsupported function types? \[?(.*?)\]?$|not supported for frontend ONNX: (.*)"
)
# A read outside a buffer gives any of these, and another the next time.
_AT_RUN_TIME = {
    header(KNOWN_BUG, kind) for kind in ("NumericsError", "CrashError", "ExecutionError")
}


@dataclass(frozen=True)
class State:
    verdict: str
    """A header line."""
    ir: str = ""

    @classmethod
    def unverified(cls, reason: str, ir: str | None = None) -> State:
        return cls(header(UNVERIFIED, reason), ir or "")

    @classmethod
    def of_failure(cls, failure: Failure, ir: str | None) -> State:
        if failure.kind == "SourceError":
            return cls.unverified("the framework cannot capture or run it")
        if lacking := _UNSUPPORTED.search(failure.headline):
            ops = re.findall(r"[\w.]+", lacking[1] or lacking[2])
            return cls.unverified(f"unsupported {', '.join(sorted(set(ops)))}")
        return cls(header(KNOWN_BUG, failure.kind), ir or "")

    @property
    def kind(self) -> str:
        """The row of the closing table."""
        if self.verdict.startswith(UNVERIFIED):
            return "unsupported" if "unsupported" in self.verdict else "not judged"
        return self.verdict.removeprefix(KNOWN_BUG).strip("# \n")

    def stands_for(self, other: State) -> bool:
        return self.ir == other.ir and {self.verdict, other.verdict} <= _AT_RUN_TIME


def to_text(states: dict[str, State]) -> str:
    return "\n".join(header(_SAMPLE, label) + s.verdict + s.ir for label, s in states.items())


def from_text(text: str) -> dict[str, State]:
    states = {}
    for block in re.split(f"^{_SAMPLE}", text, flags=re.MULTILINE)[1:]:
        label, verdict, ir = [*block.split("\n", 2), "", ""][:3]
        states[label] = State(f"{verdict}\n", ir.rstrip("\n") + "\n" * bool(ir.strip()))
    return states


def label_as_stored(label: str) -> str:
    return header("", label).rstrip("\n")
