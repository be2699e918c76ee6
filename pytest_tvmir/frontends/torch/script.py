"""Write an fx graph out as a standalone repro."""

from __future__ import annotations

import inspect
import operator
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from pytest_tvmir.core.failure import Failure, Stage
from pytest_tvmir.frontends import script_parts
from pytest_tvmir.frontends.graph import Script
from pytest_tvmir.frontends.values import to_numpy
from pytest_tvmir.tensors.comparison import Array, Tolerance
from pytest_tvmir.tensors.literals import literal, wrapped

_FREEING = re.compile(r";  [\w =]+ = None$", re.MULTILINE)
_COMPARISON = """

def flat(value):
    if value is None or isinstance(value, (int, float, torch.Tensor)):
        return [value]
    if hasattr(value, "__dlpack__"):
        return [torch.from_dlpack(value.copyto(tvm.cpu()))]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in flat(item)]


torch.testing.assert_close(flat(actual), flat(expected), {}, equal_nan=True)
"""


@dataclass(frozen=True)
class FxScriptWriter:
    frontend: str
    options: Mapping[str, Any]

    def write(
        self,
        owner: nn.Module,
        graph: fx.Graph,
        dynamic_axes: Sequence[Sequence[int]],
        expected: Sequence[Any],
        inputs: Sequence[Array],
        most: int,
        failure: Failure,
        tolerance: Tolerance,
    ) -> Script:
        imports = {"import torch", "import tvm", "from tvm import relax"}
        classes: list[str] = []
        _write_class("Model", owner, graph, most, classes, imports)
        listed = "".join(f"    {wrapped(literal(a, 'torch', most), '    ')},\n" for a in inputs)
        if self.frontend == "export":
            shapes = tuple(dict.fromkeys(axes, "DYNAMIC") for axes in dynamic_axes)
            dynamic = f", dynamic_shapes={shapes}".replace("'DYNAMIC'", "torch.export.Dim.AUTO")
            capture = (
                f"torch.export.export(model, inputs{dynamic if any(shapes) else ''}, strict=False)"
            )
            importer, arguments = "from_exported_program", "captured"
        else:
            capture = "torch.fx.symbolic_trace(model)"
            importer = "from_fx"
            arguments = 'captured, [(x.shape, str(x.dtype).split(".")[1]) for x in inputs]'
        imports.add(f"from tvm.relax.frontend.torch import {importer}")
        as_numpy = "x.numpy()"
        if any(array.dtype.name == "bfloat16" for array in inputs):
            imports.add("import ml_dtypes")
            as_numpy = (
                "x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 "
                "else x.numpy()"
            )
        head = "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line)))
        setup = (
            "\n\n\n".join([head, *classes])
            + f"\n\n\ntorch.manual_seed(0)\nmodel = Model().eval()\ninputs = (\n{listed})\n"
            + "with torch.no_grad():\n    expected = model(*(x.clone() for x in inputs))\n"
            + f"captured = {capture}\n\n"
        )
        comparison = _COMPARISON.format(script_parts.tolerances(expected, tolerance))
        keywords = script_parts.keyword_options(self.options)
        has_weights = bool(self.options.get("keep_params_as_input"))
        return {
            Stage.SOURCE: setup,
            Stage.IMPORT: f"mod = {importer}({arguments}{keywords})\n",
            **script_parts.from_module_on(failure, as_numpy, has_weights, comparison),
        }


def _write_class(
    name: str, owner: nn.Module, graph: fx.Graph, most: int, classes: list[str], imports: set[str]
) -> None:
    """Add the class for a graph, after those of its subgraphs."""
    graph, members = _copy_of(graph), dict[str, str]()
    body: list[str] = []
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module"):
            if node.target not in members:
                member = members[node.target] = f"member_{len(members)}"
                value = operator.attrgetter(node.target)(owner)
                if isinstance(value, fx.GraphModule):
                    _write_class(
                        f"{name}{len(members)}", value, value.graph, most, classes, imports
                    )
                    body.append(f"self.{member} = {name}{len(members)}()")
                else:
                    body += _member_lines(member, value, most)
            node.target = members[node.target]
    code = graph.python_code("self")
    forward = _FREEING.sub("", code.src[code.src.index("def forward") :]).strip()
    for alias, value in code.globals.items():
        if alias != "torch" and re.search(rf"(?<![\w.]){re.escape(alias)}\b(?! ?=)", forward):
            imports.add(_import_line(alias, value))
    methods = [forward]
    if body:
        lines = textwrap.indent("\n".join(["super().__init__()", *body]), "    ")
        methods.insert(0, f"def __init__(self):\n{lines}")
    classes.append(
        f"class {name}(torch.nn.Module):\n" + textwrap.indent("\n\n".join(methods), "    ")
    )


def _copy_of(graph: fx.Graph) -> fx.Graph:
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return copy


def _member_lines(member: str, value: Any, most: int) -> list[str]:
    def spelled(tensor: torch.Tensor) -> str:
        return wrapped(
            literal(to_numpy(tensor), "torch", max(most, script_parts.SPELLED_WEIGHTS)), ""
        )

    if isinstance(value, nn.Parameter):
        return [f"self.{member} = torch.nn.Parameter({spelled(value)}, requires_grad=False)"]
    if isinstance(value, torch.Tensor):
        return [f'self.register_buffer("{member}", {spelled(value)})']
    lines = [f"self.{member} = torch.nn.{type(value).__name__}({_constructor_arguments(value)})"]
    for name, tensor in value.state_dict().items():
        if tensor.is_floating_point() and name.replace(".", "").isidentifier():
            lines.append(f"self.{member}.{name}.data = {spelled(tensor)}")
    return lines


def _constructor_arguments(layer: nn.Module) -> str:
    """torch's layers keep their arguments as attributes. Their repr leaves some out."""
    written = []
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        value = getattr(layer, name, parameter.default)
        if isinstance(parameter.default, bool) and not isinstance(value, bool):
            value = value is not None  # `bias` is a flag going in, and a tensor or None after.
        if value is not parameter.empty and not callable(value) and value != parameter.default:
            written.append(f"{name}={value!r}")
    return ", ".join(written)


def _import_line(alias: str, value: Any) -> str:
    if inspect.ismodule(value):
        return f"import {value.__name__}" + ("" if alias == value.__name__ else f" as {alias}")
    if isinstance(value, float):
        return f"from math import {alias}"
    module = getattr(value, "__module__", "builtins").removeprefix("_")
    name = getattr(value, "__name__", alias)
    return f"from {module} import {name}" + ("" if alias == name else f" as {alias}")
