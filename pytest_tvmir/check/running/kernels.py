"""Print the kernels of a module, for `kernels="cuda"`."""

from __future__ import annotations

import json

from pytest_tvmir.check.running.supervisor import Supervisor
from pytest_tvmir.check.running.targets import gpu_target
from pytest_tvmir.core.errors import Unavailable
from pytest_tvmir.core.failure import Stage, Step
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import devices
from pytest_tvmir.ir.targets.launches import kernels_text


def scheduled_text(program: Program, supervisor: Supervisor) -> str:
    """Schedule for one fixed architecture, and have the program run those same schedules."""
    if not devices.has_code_generator("cuda"):
        raise Unavailable("kernels= needs a TVM that generates CUDA")
    spec = json.dumps({"kind": "cuda", "arch": devices.DEFAULT_CUDA_ARCH})
    program.scheduled_for = target = releases.make_target(spec)
    step = Step(Stage.BUILD, target=gpu_target(supervisor.settings.targets))

    def text() -> str:
        with supervisor.doing(step):
            return kernels_text(program.scheduled_functions(target), target)

    return supervisor.run(text, supervisor.place_to_build())
