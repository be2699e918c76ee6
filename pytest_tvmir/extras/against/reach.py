"""Relate the edits of a patch to what cases run: to choose cases, to blame, and to find gaps."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TypeVar

from pytest_tvmir.core.case import Lowering
from pytest_tvmir.extras.against.edits import Edit, EditedStatement, Piece, edits_between, pieces_of
from pytest_tvmir.extras.against.patch import Patch, frontend_of, is_frontend
from pytest_tvmir.extras.against.tracing import FunctionId, Trace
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
# An edit in these folders shows in the IR after legalizing.
_LEGALIZERS = ("relax/transform/legalize_ops/", "topi/")
_GPU_LEGALIZERS = "topi/gpu/"  # An edit here shows only in the IR of a whole build.
_PASSES = "relax/transform/"
_GRADIENTS = "relax/op/_op_gradient.py"
# A pass that this code mentions may be applied to any model, so it is not optional.
_BUILDS = (
    "relax/backend/cpu_generic/",
    "relax/backend/cuda/",
    "relax/backend/gpu_generic/",
    "relax/frontend/",
    "relax/vm_build.py",
)
_QUICKEST_FIRST = ("gradients", "passes", "tir", "onnx", "opinfo", "opinfo-fx")
_MODEL_SWEEPS = ["onnx", "opinfo"]
# The first row that fits a file names the sweeps that can reach it.
_SWEEPS_BY_PREFIXES: dict[tuple[str, ...], list[str]] = {
    (_GRADIENTS, "relax/training/"): ["gradients"],
    ("relax/transform/legalize_ops/grad.py", "relax/op/grad/"): ["gradients", "passes"],
    ("relax/frontend/", "s_tir/dlight/", "dlight/", "topi/gpu/"): _MODEL_SWEEPS,
    ("relax/", "topi/"): ["gradients", "passes", *_MODEL_SWEEPS],
    ("s_tir/", "tirx/", "te/"): ["tir", *_MODEL_SWEEPS],
}
# This code only makes or transforms IR, so an edit to it shows without a run.
_COMPILER = (
    "dlight/",
    "relax/analysis/",
    "relax/backend/",
    "relax/block_builder.py",
    "relax/dpl/",
    "relax/op/",
    "relax/pipeline.py",
    "relax/transform/",
    "s_tir/",
    "te/",
    "tir/",
    "tirx/analysis/",
    "tirx/compilation_pipeline.py",
    "tirx/op.py",
    "tirx/transform/",
    "topi/",
)


class Reach:
    """The edits of a patch, and what follows from them for a case with a given trace."""

    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self.edits: list[Edit] = []
        self.at_import: set[FunctionId] = set()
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
        """Say whether cases with the same IR, lowered as `lowering` says, have the same result."""
        is_in_the_compiler = all(file.startswith(_COMPILER) for file in self._past_the_importer)
        return is_in_the_compiler and not self._patch.has_other_libraries

    @property
    def lowering(self) -> Lowering:
        """Say how far a case must be lowered to get to all the edits."""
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
    def new_functions(self) -> list[FunctionId]:
        return [edit.new for edit in self.edits if edit.new]

    @property
    def old_functions(self) -> list[FunctionId]:
        return [edit.old for edit in self.edits if edit.old]

    def sweeps(self) -> list[str]:
        """Name the plain sweeps that can reach the patch, the quickest first."""
        if self._patch.has_other_libraries:
            return [*GENERATED_SWEEPS, *_MODEL_SWEEPS]
        chosen = set()
        for file in self._files:
            chosen.update(_sweeps_for(file, self._is_optional(file)))
        return [name for name in _QUICKEST_FIRST if name in chosen]

    def edited_operators(self) -> list[str]:
        """Name the entries of the importers' tables that lead to an edit."""
        if self._patch.has_other_libraries:  # Two releases differ in thousands of places.
            return []
        operators = set()
        for edit in self.edits:
            if frontend_of(edit.file):
                operators |= self._users_of(edit).operators
        return sorted(operators)

    def may_affect(self, on_the_base: Trace, by_file: bool = False) -> bool:
        """Say whether a case can differ, given what it ran on the base. In doubt, it can.

        With `by_file`, it is enough that it ran anything in an edited file of optional passes.
        """
        if not self.shows_in_ir:
            return True
        if by_file:
            files = {call.file for call in on_the_base.calls} & self._files
            if any(map(self._is_optional, files)):
                return True
        return any(self._may_affect(edit, on_the_base) for edit in self.edits)

    def edits_the_pass(self, name: str) -> bool:
        """Say whether the function that makes a pass is edited. It runs before any case does."""
        return any(edit.piece.scope == name for edit in self.edits)

    def runs_an_edit(self, on_the_change: Trace, common: Collection[FunctionId]) -> bool:
        """Say whether a case ran an edit, other than one that most cases run."""
        for edit in self.edits:
            if edit.piece.operator in on_the_change.operators:
                return True
            is_common = edit.old in common or edit.new in self.at_import
            if edit.new in on_the_change.calls and not is_common:
                return True
        return False

    def rank_operators(self, on_the_base: Mapping[Key, Trace]) -> list[Key]:
        """Rank the operators whose variants may reach an edit. The edits take turns."""
        if not self.shows_in_ir:
            return list(_simplest_first(on_the_base))
        rankings = (_simplest_first(self._operators_for(edit, on_the_base)) for edit in self.edits)
        return list(dict.fromkeys(in_turns(rankings)))

    def reached(self, trace: Trace, on_the_base: Trace, differs: bool) -> list[str]:
        """Name the files, edits and new lines that a case reached. It `differs` from the base."""
        found = {call.file for call in trace.calls | on_the_base.calls} & self._files
        for edit in self._involved(trace, on_the_base, with_declarations=differs):
            found.update([edit.file, edit.label, *_labels_run(edit.new_statements, trace)])
        return sorted(found)

    def reached_on_the_base(self, trace: Trace) -> list[str]:
        """Name the deleted lines that some variants ran. Only for variants are they traced."""
        lines = []
        for edit in self.edits:
            lines += _labels_run(edit.deleted_statements, trace)
        return lines + [_searched(edit) for edit in self.edits if edit.old in trace.calls]

    def deleted_gaps(self, reached: Collection[str]) -> list[str]:
        """Name the first deleted line that did not run, in each edit that a search reached."""
        searched = (edit for edit in self.edits if _searched(edit) in reached)
        return _first_missed((edit.deleted_statements for edit in searched), reached)

    def suspects(self, trace: Trace, on_the_base: Trace) -> list[str]:
        """Name the edits that may have changed a case."""
        edits = self._involved(trace, on_the_base, with_declarations=True)
        return list(dict.fromkeys(edit.label for edit in edits))

    def gaps(self, reached: Collection[str]) -> tuple[list[str], list[str]]:
        """Name the edits that no case reached, and in each of the others the first line not run."""
        unreached = dict.fromkeys(edit.label for edit in self.edits if edit.label not in reached)
        entered = (edit for edit in self.edits if edit.label in reached)
        return list(unreached), _first_missed((edit.new_statements for edit in entered), reached)

    def not_compared(self, reached: Collection[str]) -> dict[str, str]:
        """Give the changed source files that took no part, each with what to do about it."""
        python = {}
        if not self._patch.has_other_libraries:  # Two releases differ in much that no model needs.
            for file in sorted(self._files - set(reached)):
                python[file] = "no case loaded it. Add a test that uses it"
        python.update(self._unreadable)
        prefix = PACKAGE_FOLDER.as_posix()
        return {**self._patch.not_compared, **{f"{prefix}/{f}": why for f, why in python.items()}}

    def _has_only_optional_passes(self, file: str) -> bool:
        """Say whether a file of Relax's passes has none that an importer or a build applies."""
        if not file.startswith(_PASSES) or file.startswith(_LEGALIZERS):
            return False
        for name in self._sources.public_names(file):
            users = self._sources.mentioning(name, file)
            if users is None or any(map(_is_in_a_build, users)):
                return False
        return True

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

    def _operators_for(self, edit: Edit, traces: Mapping[Key, Trace]) -> dict[Key, Trace]:
        """Take the operators that call it, or else those it is for, or else its other users."""

        def select(condition: Callable[[Trace], object]) -> dict[Key, Trace]:
            return {key: trace for key, trace in traces.items() if condition(trace)}

        callers = select(lambda trace: edit.old in trace.calls)
        if callers and self._is_traceable(edit):
            return callers
        users = self._users_of(edit)
        return (
            select(lambda trace: users.operators & trace.operators)
            or select(users.are_in)
            or select(lambda trace: self._may_affect(edit, trace))
        )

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


def _labels_run(statements: Iterable[EditedStatement], trace: Trace) -> list[str]:
    return [statement.label for statement in statements if statement.lines & trace.lines]


def _first_missed(groups: Iterable[list[EditedStatement]], reached: Collection[str]) -> list[str]:
    """Name the first statement of each group that did not run."""
    first = []
    for statements in groups:
        missed = [statement.label for statement in statements if statement.label not in reached]
        first += missed[:1]
    return first


def _is_in_a_build(piece: Piece) -> bool:
    if piece.file == "relax/pipeline.py":
        return piece.scope.startswith("default_build_pipeline")
    return piece.file.startswith(_BUILDS)


def _sweeps_for(file: str, is_an_optional_pass: bool) -> list[str]:
    frontend = frontend_of(file)
    if frontend == "torch":
        name = PurePosixPath(file).name
        return [sweep for sweep, others in _OTHER_TORCH_FILES.items() if name not in others]
    if frontend:
        return ["onnx"] if frontend == "onnx" else []
    if is_an_optional_pass:
        return ["passes"]
    for prefixes, sweeps in _SWEEPS_BY_PREFIXES.items():
        if file.startswith(prefixes):
            return sweeps
    return [*GENERATED_SWEEPS, *_MODEL_SWEEPS]


def _simplest_first(traces: Mapping[Key, Trace]) -> Iterator[Key]:
    """Yield first the operators that use few others, and show an edit best. Repeats come late."""
    alike = defaultdict(list)
    for key, trace in sorted(traces.items(), key=lambda pair: len(pair[1].operators)):
        alike[frozenset(trace.operators)].append(key)
    return in_turns(alike.values())


def _searched(edit: Edit) -> str:
    return f"searched {edit.label}"
