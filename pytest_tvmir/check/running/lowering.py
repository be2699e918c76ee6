"""Print what a build makes of a module, for llvm and for CUDA. This needs no device."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.core.case import Lowering
from pytest_tvmir.core.failure import Failed
from pytest_tvmir.core.outcome import LoweredBy
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.ir import passes, releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import devices, schedules
from pytest_tvmir.printer import normal_form


def lowered(
    program: Program, samples: Sequence[Sequence[Any]], supervisor: Supervisor
) -> dict[str, tuple[LoweredBy, ...]]:
    """Give the texts by target: after each pass, or only those that reach a code generator."""

    def lower(spec: str) -> tuple[LoweredBy, ...]:
        is_detailed = supervisor.settings.lowering is Lowering.EACH_PASS
        target = releases.make_target(spec)
        with Attempt() as build, passes.watching_a_build(is_detailed) as log, target:
            program.for_inputs(samples).build(target)
        texts = [
            LoweredBy(name, normal_form(module).text)
            for name, module in (log.changes if is_detailed else log.results)
        ]
        if build.error:
            cause = f"# {type(build.error).__name__}\n"
            texts.append(LoweredBy(log.under_way or "code generation", cause, has_failed=True))
        return tuple(texts)

    def legalize() -> tuple[LoweredBy, ...]:
        texts, module = list[LoweredBy](), program.module
        for name in passes.LEGALIZING:
            with Attempt() as attempt:
                before, module = module, passes.legalized(module, {*passes.LEGALIZING} - {name}, ())
            if attempt.error:
                return (*texts, LoweredBy(name, f"# {type(attempt.error).__name__}\n", True))
            if not releases.structural_equal(before, module):
                texts.append(LoweredBy(name, normal_form(module).text))
        return tuple(texts)

    jobs: dict[str, Callable[[], tuple[LoweredBy, ...]]] = {LLVM.name: legalize}
    if supervisor.settings.lowering is not Lowering.LEGALIZED:
        jobs = {n: functools.partial(lower, s) for n, s in _specs(program, supervisor).items()}
    found = {}
    for name, job in jobs.items():
        try:
            found[name] = supervisor.run_search(job)
        except Failed:
            found[name] = (LoweredBy("the build", "# CrashError\n", has_failed=True),)
    return found


def _specs(program: Program, supervisor: Supervisor) -> dict[str, str]:
    specs = {LLVM.name: LLVM.spec}
    if devices.has_code_generator("cuda") and not program.is_lowered:
        specs["cuda"] = json.dumps({"kind": "cuda", "arch": devices.DEFAULT_CUDA_ARCH})
    for target in supervisor.settings.targets:
        specs["cuda" if target.is_emulated else target.name] = target.spec
    if schedules.is_for_a_gpu(program.module):
        del specs[LLVM.name]
    return specs
