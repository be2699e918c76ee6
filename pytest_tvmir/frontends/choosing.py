"""Find the frontend for a case."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from typing import Any

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.errors import UsageError
from pytest_tvmir.frontends.interface import Frontend, check_options, nearest
from pytest_tvmir.ir.programs.modules import is_ir


def registered(answers: Iterable[Any]) -> list[type[Frontend]]:
    """From what the implementations of `pytest_tvmir_frontends` returned."""
    by_name: dict[str, type[Frontend]] = {}
    for answer in answers:
        for frontend in answer if isinstance(answer, Iterable) else [answer]:
            if problem := _why_no_frontend(frontend):
                raise UsageError(f"pytest_tvmir_frontends gave {frontend!r}, which {problem}")
            if by_name.setdefault(frontend.name, frontend) is not frontend:
                raise UsageError(f"two frontends have the name {frontend.name!r}")
    return list(by_name.values())


def open_frontend(case: Case) -> Frontend:
    by_name: dict[str, type[Frontend]] = {frontend.name: frontend for frontend in case.frontends}
    name = case.frontend
    if name is None:
        name = next(name for name, frontend in by_name.items() if frontend.accepts(case.model))
    elif is_ir(case.model):
        raise UsageError(f"the model is IR already, so frontend={name!r} has no use")
    if not isinstance(name, str) or name not in by_name:
        raise UsageError(f"unknown frontend {name!r}; {nearest(str(name), by_name)}")
    frontend = (by_name[name].for_calls() if case.calls else by_name[name])(case)
    if case.dynamic_shapes and not frontend.takes_dynamic_shapes:
        raise UsageError(f"dynamic_shapes= does not apply to the {name} frontend")
    if case.options and frontend.importer:
        check_options(case.options, importer_of(type(frontend)), frontend.model_parameters)
    return frontend


def importer_of(frontend: type[Frontend]) -> Any:
    try:
        return pkgutil.resolve_name(str(frontend.importer))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"the importer of the {frontend.name} frontend, {frontend.importer}, "
            f"cannot be found: {error}"
        ) from None


def _why_no_frontend(frontend: Any) -> str | None:
    if not (isinstance(frontend, type) and issubclass(frontend, Frontend)):
        return "is not a subclass of pytest_tvmir.Frontend"
    if not isinstance(getattr(frontend, "name", None), str):
        return "has no name"
    if lacking := sorted(frontend.__abstractmethods__):
        return f"lacks {' and '.join(lacking)}"
    return None
