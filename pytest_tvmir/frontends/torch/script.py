"""Start a repro script from an fx graph."""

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

from pytest_tvmir.frontends.script_start import (
    SPELLED_WEIGHTS,
    PlainCall,
    ScriptStart,
    constructor_arguments,
    import_line,
    keyword_options,
)
from pytest_tvmir.frontends.values import to_numpy
from pytest_tvmir.tensors.comparison import Array
from pytest_tvmir.tensors.literals import Verbatim, literal, wrapped

# These match the noise in fx's Python: values that it frees, and a result named only to return it.
_FREEING = re.compile(r";  [\w =]+ = None$", re.MULTILINE)
_NAMED_RESULT = re.compile(r"(\w+) = (.*)\n +return \1$")
_BFLOAT16_AS_NUMPY = (
    '(value.float().numpy().astype("bfloat16") if value.dtype is torch.bfloat16 else value.numpy())'
)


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
        compares: bool,
    ) -> ScriptStart:
        """Start a repro of a graph. The last three parameters are those of `Part.write`."""
        imports = {"import torch"}
        classes: list[str] = []
        _write_class("Model", owner, self._unwrapped(graph), most, classes, imports)
        has_members = any(node.op in ("get_attr", "call_module") for node in graph.nodes)
        listed = repr(tuple(Verbatim(literal(array, "torch", most)) for array in inputs))
        if self.frontend == "export":
            auto = Verbatim("torch.export.Dim.AUTO")
            shapes = tuple(dict.fromkeys(axes, auto) for axes in dynamic_axes)
            dynamic = f", dynamic_shapes={shapes}" if any(shapes) else ""
            capture = f"torch.export.export(model, inputs{dynamic}, strict=False)"
            importer = "from_exported_program"
            arguments = "captured"
            is_in_a_tuple = not self.options.get("unwrap_unit_return_tuple")
        else:
            is_in_a_tuple = False
            capture = "torch.fx.symbolic_trace(model)"
            importer = "from_fx"
            arguments = f"captured, {[(list(array.shape), array.dtype.name) for array in inputs]}"
        imports.add(f"from tvm.relax.frontend.torch import {importer}")
        has_bfloat16 = any(str(getattr(a, "dtype", "")) == "bfloat16" for a in (*inputs, *expected))
        if has_bfloat16:
            imports.add("import ml_dtypes")
        setup = "\n\n\n".join(classes) + "\n\n\n"
        if has_members or any(array.size > most for array in inputs):
            setup += "torch.manual_seed(0)\n"
        model = "Model().eval().requires_grad_(False)" if has_members else "Model()"
        setup += f"model = {model}\ninputs = {wrapped(listed)}\ncaptured = {capture}\n"
        return ScriptStart(
            imports,
            setup,
            f"mod = {importer}({arguments}{keyword_options(self.options)})\n",
            expected,
            has_weights_as_parameters=bool(self.options.get("keep_params_as_input")),
            as_numpy=_BFLOAT16_AS_NUMPY if has_bfloat16 else "value.numpy()",
            shapes="Shape | torch.Size",
            reference="expected = model(*inputs)\n",
            plain=None if has_bfloat16 else PlainCall(".numpy()", is_in_a_tuple),
        )

    def _unwrapped(self, graph: fx.Graph) -> fx.Graph:
        """Copy a graph without the tuple that export puts around a single result."""
        graph = _copy_of(graph)
        *_, output = graph.nodes
        (results,) = output.args
        if self.frontend == "export" and isinstance(results, tuple | list) and len(results) == 1:
            output.args = (results[0],)
        return graph


def _write_class(
    name: str, owner: nn.Module, graph: fx.Graph, most: int, classes: list[str], imports: set[str]
) -> None:
    """Add the class for a graph, after those of its subgraphs."""
    graph = _copy_of(graph)
    members: dict[str, str] = {}
    body: list[str] = []
    for node in graph.nodes:
        if node.op not in ("get_attr", "call_module"):
            continue
        if node.target not in members:
            member = members[node.target] = f"member_{len(members)}"
            value = operator.attrgetter(node.target)(owner)
            if isinstance(value, fx.GraphModule):
                inner_class = f"{name}{len(members)}"
                _write_class(inner_class, value, value.graph, most, classes, imports)
                body.append(f"self.{member} = {inner_class}()")
            else:
                body += _member_lines(member, value, most)
        node.target = members[node.target]
    code = graph.python_code("self")
    forward = _FREEING.sub("", code.src[code.src.index("def forward") :]).strip()
    forward = _NAMED_RESULT.sub(r"return \2", forward)
    for alias, value in code.globals.items():
        if alias != "torch" and re.search(rf"(?<![\w.]){re.escape(alias)}\b(?! ?=)", forward):
            imports.add(_import_for(alias, value))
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
        return wrapped(literal(to_numpy(tensor), "torch", max(most, SPELLED_WEIGHTS)))

    if isinstance(value, nn.Parameter):
        return [f"self.{member} = torch.nn.Parameter({spelled(value)}, requires_grad=False)"]
    if isinstance(value, torch.Tensor):
        return [f'self.register_buffer("{member}", {spelled(value)})']
    lines = [f"self.{member} = torch.nn.{type(value).__name__}({_keywords_for(value)})"]
    for name, tensor in value.state_dict().items():
        if tensor.is_floating_point() and name.replace(".", "").isidentifier():
            lines.append(f"self.{member}.{name}.data = {spelled(tensor)}")
    return lines


def _keywords_for(layer: nn.Module) -> str:
    """Write the arguments that make a layer again. Its repr leaves some out."""
    written = []
    for parameter, value in constructor_arguments(layer):
        if value is not parameter.empty and not callable(value) and value != parameter.default:
            written.append(f"{parameter.name}={value!r}")
    return ", ".join(written)


def _import_for(alias: str, value: Any) -> str:
    if inspect.ismodule(value):
        return import_line(None, value.__name__, alias)
    if isinstance(value, float):  # It is inf or nan.
        return f"from math import {alias}"
    module = getattr(value, "__module__", "builtins").removeprefix("_")
    return import_line(module, getattr(value, "__name__", alias), alias)
