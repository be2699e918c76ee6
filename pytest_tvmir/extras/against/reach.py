"""Relate the edits of a patch to what cases run: to choose cases, to blame, and to find gaps."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TypeVar

from pytest_tvmir.core.case import Lowering
from pytest_tvmir.extras.against.edits import Edit, Piece, edits_between, pieces_of
from pytest_tvmir.extras.against.patch import Patch, frontend_of, is_frontend
from pytest_tvmir.extras.against.tracing import Call, Trace
from pytest_tvmir.extras.against.users import Sources, Users, users_of
from pytest_tvmir.extras.sweep.items import GENERATED_SWEEPS
from pytest_tvmir.ir.overlay import PACKAGE_FOLDER
from pytest_tvmir.report.words import in_turns

Key = TypeVar("Key")

# The files that only the other torch frontend loads.
_OTHER_TORCH_FILES = {
    "opinfo": ("fx_translator.py", "dynamo.py"),
    "opinfo-fx": ("exported_program_translator.py", "dynamo.py"),
}
# An edit in these folders shows in the IR after legalizing, or else in the IR of a whole build.
_LEGALIZERS, _GPU_LEGALIZERS = ("relax/transform/legalize_ops/", "topi/"), "topi/gpu/"
_PASSES, _GRADIENTS = "relax/transform/", "relax/op/_op_gradient.py"
_BUILDS = (
    *("relax/backend/cpu_generic/", "relax/backend/cuda/", "relax/backend/gpu_generic/"),
    *("relax/frontend/", "relax/vm_build.py"),
)
_QUICKEST_FIRST = ("gradients", "passes", "tir", "onnx", "opinfo", "opinfo-fx")
_MODELS = ["onnx", "opinfo"]
# The first row that fits a file names the sweeps that can reach it.
_SWEEPS: tuple[tuple[tuple[str, ...], list[str]], ...] = (
    ((_GRADIENTS, "relax/training/"), ["gradients"]),
    (("relax/transform/legalize_ops/grad.py", "relax/op/grad/"), ["gradients", "passes"]),
    (("relax/frontend/", "s_tir/dlight/", "dlight/", "topi/gpu/"), _MODELS),
    (("relax/", "topi/"), ["gradients", "passes", *_MODELS]),
    (("s_tir/", "tirx/", "te/"), ["tir", *_MODELS]),
    (("",), [*GENERATED_SWEEPS, *_MODELS]),
)
_COMPILER = (
    *("relax/analysis/", "relax/backend/", "relax/dpl/", "relax/op/", "relax/transform/"),
    *("relax/block_builder.py", "relax/pipeline.py", "s_tir/", "te/", "tir/", "topi/", "dlight/"),
    *("tirx/analysis/", "tirx/transform/", "tirx/op.py", "tirx/compilation_pipeline.py"),
)


class Reach:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self.edits: list[Edit] = []
        self.at_import: set[Call] = set()
        """The functions that run while either side is loaded."""
        self._unreadable: dict[str, str] = {}
        self._users: dict[Edit, Users] = {}
        changed: dict[str, list[Piece]] = {}
        for file, sources in patch.python.items():
            try:
                before, after = (pieces_of(file, source) for source in sources)
            except (SyntaxError, ValueError) as error:
                self._unreadable[file] = f"it is not valid Python: {error}. Mend it or remove it"
            else:
                self.edits += edits_between(before, after)
                changed[file] = before + after
        self._sources = Sources(patch.package, changed)
        self._files = {edit.file for edit in self.edits}
        self._is_optional = functools.cache(self._has_only_optional_passes)
        self._past_the_importer = [file for file in self._files if not is_frontend(file)]

    def add_at_import(self, trace: Trace) -> None:
        self.at_import |= trace.calls
        self._users.clear()

    @property
    def changes_nothing(self) -> bool:
        return not (self.edits or self._patch.has_other_libraries)

    @property
    def shows_in_ir(self) -> bool:
        """Whether two cases with the same IR, lowered as `lowering` says, have the same result."""
        is_in_the_compiler = all(file.startswith(_COMPILER) for file in self._past_the_importer)
        return is_in_the_compiler and not self._patch.has_other_libraries

    @property
    def lowering(self) -> Lowering:
        """How far a case must be lowered to get to all the edits."""
        # The sweeps apply an optional pass and a gradient themselves, before any build.
        files = [
            f for f in self._past_the_importer if not (self._is_optional(f) or f == _GRADIENTS)
        ]
        if not self.shows_in_ir or any(file.startswith(_GPU_LEGALIZERS) for file in files):
            return Lowering.RESULT
        if not files:
            return Lowering.NONE
        is_in_legalizers = all(file.startswith(_LEGALIZERS) for file in files)
        return Lowering.LEGALIZED if is_in_legalizers else Lowering.RESULT

    @property
    def new_functions(self) -> list[Call]:
        return [edit.new for edit in self.edits if edit.new]

    @property
    def old_functions(self) -> list[Call]:
        return [edit.old for edit in self.edits if edit.old]

    def sweeps(self) -> list[str]:
        """Name the plain sweeps that can reach the patch, the quickest first."""
        if self._patch.has_other_libraries:
            return [*GENERATED_SWEEPS, "onnx", "opinfo"]
        chosen = {
            name for file in self._files for name in sweeps_for(file, self._is_optional(file))
        }
        return [name for name in _QUICKEST_FIRST if name in chosen]

    def _has_only_optional_passes(self, file: str) -> bool:
        """Say whether a file of Relax's passes has none that an importer or a build applies."""
        if not file.startswith(_PASSES) or file.startswith(_LEGALIZERS):
            return False
        for name in self._sources.public_names(file):
            users = self._sources.mentioning(name, file)
            if users is None or any(map(_is_in_a_build, users)):
                return False
        return True

    def edited_operators(self) -> list[str]:
        """Name the entries of the importers' tables that lead to an edit."""
        edits = (edit for edit in self.edits if frontend_of(edit.file))
        if self._patch.has_other_libraries:  # Two releases differ in thousands of places.
            return []
        return sorted({name for edit in edits for name in self._users_of(edit).operators})

    def may_affect(self, on_the_base: Trace, by_file: bool = False) -> bool:
        """Say whether a case can differ, given what it ran on the base. In doubt, it can."""
        if not self.shows_in_ir:
            return True
        if by_file and any(
            c.file in self._files and self._is_optional(c.file) for c in on_the_base.calls
        ):
            return True
        return any(self._may_affect(edit, on_the_base) for edit in self.edits)

    def edits_the_pass(self, name: str) -> bool:
        """A pass is made as its test is collected, so no case calls the function that makes it."""
        return any(edit.piece.scope == name for edit in self.edits)

    def is_near(self, on_the_change: Trace, common: Collection[Call]) -> bool:
        """Say whether a case ran an edit, other than one that most cases run."""
        for edit in self.edits:
            if edit.piece.operator in on_the_change.operators:
                return True
            is_common = edit.old in common or edit.new in self.at_import
            if edit.new in on_the_change.calls and not is_common:
                return True
        return False

    def nearest(self, on_the_base: Mapping[Key, Trace]) -> list[Key]:
        """Rank the operators whose variants may reach an edit. The edits take turns."""
        if not self.shows_in_ir:
            return list(_simplest_first(on_the_base))
        rankings = (_simplest_first(self._nearest_to(edit, on_the_base)) for edit in self.edits)
        return list(dict.fromkeys(in_turns(rankings)))

    def reached(self, trace: Trace, on_the_base: Trace, differs: bool) -> list[str]:
        """Name the files, edits and new lines that a case reached. It `differs` from the base."""
        files = {call.file for call in (*trace.calls, *on_the_base.calls)} & self._files
        edits = self._involved(trace, on_the_base, with_declarations=differs)
        lines = (
            label
            for edit in edits
            for numbers, label in edit.new_lines
            if any((edit.file, number) in trace.lines for number in numbers)
        )
        return sorted({*files, *(edit.file for edit in edits), *(e.label for e in edits), *lines})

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

    def suspects(self, trace: Trace, on_the_base: Trace) -> list[str]:
        """Name the edits that may have changed a case."""
        edits = self._involved(trace, on_the_base, with_declarations=True)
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

    def _users_of(self, edit: Edit) -> Users:
        if self._patch.has_other_libraries:
            return Users(may_be_anyone=True)
        if edit not in self._users:
            pieces = filter(None, (edit.was, edit.now))
            self._users[edit] = users_of(pieces, self._sources, self.at_import)
        return self._users[edit]

    def _is_traceable(self, edit: Edit) -> bool:
        return edit.is_traceable and edit.old not in self.at_import

    def _may_affect(self, edit: Edit, trace: Trace) -> bool:
        if self._is_traceable(edit):
            return edit.old in trace.calls
        users, frontend = self._users_of(edit), frontend_of(edit.file)
        if not users.may_be_anyone:
            return users.are_in(trace)
        return frontend is None or any(frontend_of(call.file) == frontend for call in trace.calls)

    def _nearest_to(self, edit: Edit, traces: Mapping[Key, Trace]) -> dict[Key, Trace]:
        """Take the operators that call it, or else those it is for, or else its other users."""
        found = {}
        if self._is_traceable(edit):
            found = {key: trace for key, trace in traces.items() if edit.old in trace.calls}
        if not found:
            users = self._users_of(edit)
            found = {k: trace for k, trace in traces.items() if users.operators & trace.operators}
            found = found or {key: trace for key, trace in traces.items() if users.are_in(trace)}
        return found or {k: trace for k, trace in traces.items() if self._may_affect(edit, trace)}

    def _involved(self, trace: Trace, on_the_base: Trace, with_declarations: bool) -> list[Edit]:
        def is_involved(edit: Edit) -> bool:
            if not edit.is_declaration:
                return edit.new in trace.calls if edit.new else edit.old in on_the_base.calls
            if edit.piece.operator:
                return edit.piece.operator in trace.operators
            if not with_declarations:
                return False
            if edit.new or edit.old:
                return edit.new in trace.calls or edit.old in on_the_base.calls
            return self._may_affect(edit, trace) or self._may_affect(edit, on_the_base)

        return list(filter(is_involved, self.edits))


def _is_in_a_build(piece: Piece) -> bool:
    if piece.file == "relax/pipeline.py":
        return piece.scope.startswith("default_build_pipeline")
    return piece.file.startswith(_BUILDS)


def sweeps_for(file: str, is_an_optional_pass: bool) -> list[str]:
    frontend, name = frontend_of(file), PurePosixPath(file).name
    if frontend == "torch":
        return [sweep for sweep, others in _OTHER_TORCH_FILES.items() if name not in others]
    if frontend:
        return ["onnx"] * (frontend == "onnx")
    if is_an_optional_pass:
        return ["passes"]
    return next(sweeps for prefixes, sweeps in _SWEEPS if file.startswith(prefixes))


def _simplest_first(traces: Mapping[Key, Trace]) -> Iterator[Key]:
    """An operator that uses few others shows an edit best. A near repeat comes late."""
    alike = defaultdict(list)
    for key, trace in sorted(traces.items(), key=lambda pair: len(pair[1].operators)):
        alike[frozenset(trace.operators)].append(key)
    return in_turns(alike.values())


def _searched(edit: Edit) -> str:
    return f"searched {edit.label}"
