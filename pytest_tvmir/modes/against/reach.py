"""Relate the edits of a patch to what cases run: to choose cases, to blame, and to find gaps."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TypeVar

from pytest_tvmir.ir.overlay import FRONTENDS_FOLDER, PACKAGE_FOLDER
from pytest_tvmir.modes.against.changed_code import Call, Edit, edits_between
from pytest_tvmir.modes.against.patch import Patch, is_frontend
from pytest_tvmir.modes.against.tracing import Trace

Key = TypeVar("Key")

# The files that only the other torch frontend loads.
_OTHER_TORCH_FILES = {
    "opinfo": ("fx_translator.py", "dynamo.py"),
    "opinfo-fx": ("exported_program_translator.py", "dynamo.py"),
}


class Reach:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self.edits: list[Edit] = []
        self._unreadable: dict[str, str] = {}
        for file, (old, new) in patch.python.items():
            try:
                self.edits += edits_between(file, old, new)
            except (SyntaxError, ValueError) as error:
                self._unreadable[file] = f"it is not valid Python: {error}. Mend it or remove it"
        self._files = {edit.file for edit in self.edits}

    @property
    def changes_nothing(self) -> bool:
        return not (self.edits or self._patch.has_other_libraries)

    @property
    def new_functions(self) -> list[Call]:
        return [edit.new for edit in self.edits if edit.new]

    @property
    def old_functions(self) -> list[Call]:
        return [edit.old for edit in self.edits if edit.old]

    def sweeps(self) -> list[str]:
        """Name the plain sweeps that can reach the patch."""
        if self._patch.has_other_libraries or not all(map(_frontend_of, self._files)):
            return list(dict.fromkeys(["opinfo", *self._torch_sweeps(), "onnx"]))
        has_onnx = any(_frontend_of(file) == "onnx" for file in self._files)
        return [*self._torch_sweeps(), *["onnx"] * has_onnx]

    def calls_an_edit(self, base_calls: Collection[Call]) -> bool:
        return any(edit.old in base_calls for edit in self.edits)

    def nearest(self, base_calls: Mapping[Key, Collection[Call]]) -> set[Key]:
        """Choose the operators whose variants may reach an edit, given the calls of each."""
        if self._patch.has_other_libraries:
            return set(base_calls)
        chosen = set()
        for edit in self.edits:
            callers = {name for name, calls in base_calls.items() if edit.old in calls}
            chosen |= callers or {n for n, calls in base_calls.items() if edit.is_used_by(calls)}
        return chosen

    def may_affect(self, base_calls: Collection[Call], at_import: Collection[Call]) -> bool:
        """Say whether a case can differ, given what it ran on the base. In doubt, it can."""
        if self._patch.has_other_libraries or self.calls_an_edit(base_calls):
            return True
        # Nothing shows who uses these. But a frontend's code serves that frontend alone.
        untraced = (e for e in self.edits if not e.is_traceable or e.old in at_import)
        owners = {_frontend_of(edit.file) for edit in untraced}
        return None in owners or any(_frontend_of(call.file) in owners for call in base_calls)

    def reached(self, trace: Trace, base_calls: Collection[Call], differs: bool) -> list[str]:
        """Name the files, edits and new lines that a case reached. It `differs` from the base."""
        files = {call.file for call in (*trace.calls, *base_calls)} & self._files
        edits = self._involved(trace, base_calls, with_declarations=differs)
        lines = (
            label
            for edit in edits
            for numbers, label in edit.new_lines
            if any((edit.file, number) in trace.lines for number in numbers)
        )
        return sorted({*files, *(edit.label for edit in edits), *lines})

    def reached_on_the_base(self, trace: Trace) -> list[str]:
        """Name the deleted lines that some variants ran. Only for variants are they traced."""
        return [
            label
            for edit in self.edits
            for numbers, label in edit.old_lines
            if any((edit.file, number) in trace.lines for number in numbers)
        ] + [_searched(edit) for edit in self.edits if edit.old in trace.calls]

    def deleted_gaps(self, reached: Collection[str]) -> list[str]:
        """Name the first deleted line that did not run, in each edit that a search reached."""
        searched = (edit for edit in self.edits if _searched(edit) in reached)
        missed = ([label for _, label in e.old_lines if label not in reached] for e in searched)
        return [labels[0] for labels in missed if labels]

    def suspects(self, trace: Trace, base_calls: Collection[Call]) -> list[str]:
        """Name the edits that may have broken a case."""
        edits = self._involved(trace, base_calls, with_declarations=True)
        return list(dict.fromkeys(edit.label for edit in edits))

    def gaps(self, reached: Collection[str]) -> tuple[list[str], list[str]]:
        """Name the edits that no case reached, and in each of the others the first line not run."""
        unreached = dict.fromkeys(edit.label for edit in self.edits if edit.label not in reached)
        missed = (
            [label for _, label in edit.new_lines if label not in reached]
            for edit in self.edits
            if edit.label in reached
        )
        return list(unreached), [labels[0] for labels in missed if labels]

    def not_compared(self, reached: Collection[str]) -> dict[str, str]:
        """Give the changed source files that took no part, each with what to do about it."""
        unloaded = "no case loaded it. Add a test that uses it"
        python = {**dict.fromkeys(sorted(self._files - set(reached)), unloaded), **self._unreadable}
        if self._patch.has_other_libraries:  # Two releases differ in much that no model needs.
            python = self._unreadable
        prefix = PACKAGE_FOLDER.as_posix()
        return {**self._patch.not_compared, **{f"{prefix}/{f}": why for f, why in python.items()}}

    def _involved(
        self, trace: Trace, base_calls: Collection[Call], with_declarations: bool
    ) -> list[Edit]:
        def is_involved(edit: Edit) -> bool:
            if edit.is_declaration:
                return with_declarations and edit.is_used_by([*trace.calls, *base_calls])
            return edit.new in trace.calls if edit.new else edit.old in base_calls

        return list(filter(is_involved, self.edits))

    def _torch_sweeps(self) -> Iterator[str]:
        names = {PurePosixPath(file).name for file in self._files if _frontend_of(file) == "torch"}
        return (sweep for sweep, others in _OTHER_TORCH_FILES.items() if names - set(others))


def _searched(edit: Edit) -> str:
    return f"searched {edit.label}"


def _frontend_of(file: str) -> str | None:
    """Give None for a file that is in no frontend's own folder."""
    parts = PurePosixPath(file).parts[len(FRONTENDS_FOLDER.parts) :]
    return parts[0] if is_frontend(file) and len(parts) > 1 else None
