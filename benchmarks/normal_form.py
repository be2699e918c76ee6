"""How long diffs are, and how printing and diffing grow with the program."""

import resource
import statistics

import numpy as np
import torch
import tvm
from measuring import finish, interleaved, report, seconds
from torch import nn
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program, from_fx

from pytest_tvmir.frontends.values import weights_of
from pytest_tvmir.printer import normal_form
from pytest_tvmir.report.diffs import diff_lines


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(super().forward(x) + x)


def real_models():
    def conv():
        return nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    resnet = nn.Sequential(*(Residual(*conv(), nn.ReLU(), *conv()) for _ in range(8)))
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return [(resnet.eval(), torch.ones(1, 4, 8, 8)), (encoder.eval(), torch.ones(2, 5, 8))]


def with_insertion(module, place):
    """main with a `negative` after one binding, numbered by TVM as an importer's would be."""
    function, builder = module["main"], relax.BlockBuilder()
    renamed = {}
    with builder.function("main", list(function.params)):
        with builder.dataflow():
            *bindings, last = function.body.blocks[0].bindings
            for index, binding in enumerate(bindings):
                var = builder.emit(substituted(binding.value, renamed))
                renamed[binding.var] = (
                    builder.emit(relax.op.negative(var)) if index == place else var
                )
            result = builder.emit_output(substituted(last.value, renamed))
        builder.emit_func_output(result)
    return builder.get()


def substituted(expr, renamed):
    if isinstance(expr, relax.Call):
        return relax.Call(expr.op, [substituted(a, renamed) for a in expr.args], expr.attrs)
    if isinstance(expr, relax.Tuple):
        return relax.Tuple([substituted(field, renamed) for field in expr.fields])
    if isinstance(expr, relax.TupleGetItem):
        return relax.TupleGetItem(substituted(expr.tuple_value, renamed), expr.index)
    return renamed.get(expr, expr) if isinstance(expr, relax.DataflowVar) else expr


def diff_length(old, new):
    return sum(line[0] in "+-" for line in diff_lines(old, new))


def insertions():
    printers = {"normal form": lambda m: normal_form(m).text, "TVM's script()": tvm.IRModule.script}
    lengths = {name: [] for name in printers}
    for model, x in real_models():
        module = from_exported_program(torch.export.export(model, (x,)))
        before = {name: show(with_insertion(module, None)) for name, show in printers.items()}
        for place, binding in enumerate(module["main"].body.blocks[0].bindings[:-1]):
            if isinstance(binding.var.ty, relax.TensorType):
                for name, show in printers.items():
                    after = show(with_insertion(module, place))
                    lengths[name].append(diff_length(before[name], after))
    for (name, values), (median, high) in zip(lengths.items(), [(3, 9), (None, None)], strict=True):
        report(f"{name}, median diff lines of {len(values)}", statistics.median(values), median)
        report(f"{name}, 95th percentile", np.percentile(values, 95), high)


def chain(length):
    x, builder = relax.Var("x", relax.TensorType([4], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            for _ in range(length // 2):
                x = builder.emit(relax.op.add(builder.emit(relax.op.exp(x)), relax.const(1.0)))
            x = builder.emit_output(x)
        builder.emit_func_output(x)
    return builder.get()


def growth():
    short, long = chain(1000), chain(10_000)
    times = interleaved(5, short=lambda: normal_form(short), long=lambda: normal_form(long))
    report("printing 10,000 bindings", times["long"], unit=" s")
    report("printing 10,000 bindings / 1,000", times["long"] / times["short"], 12)
    lines = normal_form(long).text.splitlines()
    edited = [line + " " * (row % 200 == 0) for row, line in enumerate(lines)]
    diffing = seconds(lambda: diff_lines("\n".join(lines), "\n".join(edited)))
    report("diffing them, with 50 edits / printing them", diffing / times["long"], 1)


def weights():
    model = nn.Sequential(*(nn.Linear(1000, 1000, bias=False) for _ in range(25)))
    module = from_fx(torch.fx.symbolic_trace(model), [((1, 1000), "float32")])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = seconds(lambda: normal_form(module, weights_of(model)))
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) * 1024
    report("naming 100 MB of weights by value", taken, unit=" s")
    report("growth of peak memory / size of the weights", grown / 100e6, 0.1)


weights()  # First, while the peak is still its own.
growth()
insertions()
finish()
