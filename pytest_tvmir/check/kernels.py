"""The text for `kernels="cuda"`."""

from __future__ import annotations

import json

from pytest_tvmir.check.supervisor import Supervisor
from pytest_tvmir.check.targets import gpu_target
from pytest_tvmir.core.errors import BuildError, Unavailable
from pytest_tvmir.core.failure import Stage, Step
from pytest_tvmir.core.targets import LLVM
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.targets import devices
from pytest_tvmir.ir.targets.launches import kernels_text


def scheduled_text(program: Program, supervisor: Supervisor) -> str:
    """For one architecture, whatever this machine has. The program will run these schedules."""
    if not devices.has_code_generator("cuda"):
        raise Unavailable("kernels= needs a TVM that generates CUDA")
    spec = json.dumps({"kind": "cuda", "arch": devices.DEFAULT_CUDA_ARCH})
    program.scheduled_for = target = releases.make_target(spec)
    step = Step(Stage.BUILD, target=gpu_target(supervisor.settings.targets))

    def text() -> str:
        with supervisor.doing(step, BuildError):
            return kernels_text(program.scheduled_functions(target), target)

    return supervisor.running(text, LLVM)  # Constants are folded there, and no kernel runs.
