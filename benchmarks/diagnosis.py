"""The time to name a fault planted in a model of 200 ops, against the time of the check."""

from unittest import mock

import torch
from measuring import finish, report, seconds
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from pytest_tvmir.core.case import Case, Settings
from pytest_tvmir.evaluate import evaluate
from pytest_tvmir.frontends.torch.export import TorchExport

OPS = 200
create_table = ExportedProgramImporter.create_convert_map


def with_sin_as_cos(self):
    return {**create_table(self), "sin.default": self._unary_op(relax.op.cos)}


def checked(place):
    def model(x):
        for index in range(OPS):
            x = torch.sin(x) if index == place else x + index / 4096 if index % 2 else -x
        return x

    return evaluate(Case(model, (torch.rand(4, 8),), frontends=[TorchExport]), Settings())


def named(place):
    with mock.patch.object(ExportedProgramImporter, "create_convert_map", with_sin_as_cos):
        (failure,) = checked(place).failures
    assert failure.culprit.name.startswith("aten.sin.default")
    assert failure.repro


checked(0)
for place in (0, OPS // 2, OPS - 1):
    ratio = seconds(lambda: named(place)) / seconds(lambda: checked(place))  # noqa: B023
    report(f"a fault at op {place}, with its repro / the check", ratio, 10)
finish()
