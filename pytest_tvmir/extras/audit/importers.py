"""Watch tests' calls to importers, and fail a test whose module computes the wrong thing."""

from __future__ import annotations

import functools
import inspect
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pytest
import tvm

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.core.errors import SourceError, UsageError
from pytest_tvmir.core.failure import Failure, Reason, Stage, Step
from pytest_tvmir.core.outcome import Inconclusive, Outcome
from pytest_tvmir.core.tracebacks import Attempt, Raised
from pytest_tvmir.evaluate import evaluate
from pytest_tvmir.extras.audit.base import Audit
from pytest_tvmir.frontends.choosing import importer_of
from pytest_tvmir.frontends.interface import Frontend
from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.printer import normal_form
from pytest_tvmir.snapshot.pending import frontends_for
from pytest_tvmir.tensors.signatures import candidate_samples

__tracebackhide__ = True
Watcher = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class ImportAudit(Audit):
    noun = "import"

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._watched: set[str] = set()
        self._frontends: list[type[Frontend]] = []

    def _before_fixtures(self, item: pytest.Item) -> None:
        self._frontends = frontends_for(item)  # Each folder's conftest may add its own.
        for frontend in self._frontends:
            if frontend.importer and frontend.importer not in self._watched:
                self._watched.add(frontend.importer)
                self._watch(frontend)

    def _watch(self, frontend: type[Frontend]) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importer = importer_of(frontend)
        except UsageError:
            if str(frontend.importer).startswith("tvm."):
                return  # Its framework is not installed, so no test can call it either.
            raise
        self._config.add_cleanup(watch(importer, functools.partial(self._on_call, frontend)))

    def _on_call(
        self, frontend: type[Frontend], importer: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        test = self._next_call() if frontend in self._frontends else None
        if test is None:
            return importer(*args, **kwargs)
        given = list(inspect.signature(importer).bind(*args, **kwargs).arguments.items())
        case = Case(
            given[0][1],
            frontend=frontend.name,
            options=dict(given[frontend.model_parameters :]),
            frontends=self._frontends,
            seed=test.item.name,
            is_automatic=True,
        )
        with Attempt() as attempt:
            module = importer(*args, **kwargs)
        if attempt.error:
            raised = Raised.of(attempt.error)
            failure = Failure.at(Step(Stage.IMPORT, frontend.name), cause=raised)
            self._note_an_error(test, case, failure, f"the importer raised {raised.name}")
            raise attempt.error
        if case.options.get("default_image_layout", "NCHW") != "NCHW":
            self._leave(test, Reason.NO_REFERENCE, "default_image_layout changes what it means")
        else:
            imported = module.clone() if isinstance(module, tvm.IRModule) else module
            case = replace(case, imported=imported)
            self._judge(test, case, test.options.settings, _evaluate_import)
        return module


def _evaluate_import(case: Case, settings: Settings) -> Outcome:
    """Evaluate an import on the first inputs that the framework takes."""
    try:
        candidates = list(_with_inputs(case))
    except SourceError as error:
        return Outcome(Inconclusive(Reason.NO_INPUTS, detail=str(error)))
    outcomes = []
    for candidate in candidates:
        outcomes.append(evaluate(candidate, settings))
        if outcomes[-1].status.reason is not Reason.NO_REFERENCE:
            return outcomes[-1]
    return outcomes[0]


def _with_inputs(case: Case) -> Iterator[Case]:
    if examples := getattr(case.model, "example_inputs", None):
        yield replace(case, inputs=tuple(examples[0]), kwargs=examples[1])
        return
    if any(f.name == case.frontend and f.parameters_follow_options for f in case.frontends):
        yield case
        return
    # The IR's signature has the shapes that the test gave to the importer.
    program = program_for(case.imported)
    ops = normal_form(program.module).ops or ("none",)
    for sample in candidate_samples(program.parameters(), ops, program.size_bounds()):
        yield replace(case, inputs=sample.args)


def _forwarder(*args: Any, _tvmir_watcher: Any, _tvmir_original: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return _tvmir_watcher(_tvmir_original, args, kwargs)


def watch(function: Any, watcher: Watcher) -> Callable[[], None]:
    """Send calls to `watcher(original, args, kwargs)`, and give a function that undoes this.

    It swaps the function's code, because a `from ... import` made earlier has the function
    itself, which patching a module's attribute would not reach.
    """
    code = function.__code__
    defaults = function.__defaults__
    keyword_defaults = function.__kwdefaults__
    original = types.FunctionType(
        code, function.__globals__, function.__name__, defaults, function.__closure__
    )
    original.__kwdefaults__ = keyword_defaults
    original.__annotations__ = function.__annotations__
    # Python accepts new code only if it has as many free variables as the closure has cells.
    function.__code__ = _forwarder.__code__.replace(co_freevars=code.co_freevars)
    function.__defaults__ = None
    function.__wrapped__ = original
    function.__kwdefaults__ = {"_tvmir_watcher": watcher, "_tvmir_original": original}

    def undo() -> None:
        function.__code__ = code
        function.__defaults__ = defaults
        function.__kwdefaults__ = keyword_defaults
        del function.__wrapped__

    return undo
