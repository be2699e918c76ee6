"""Print a PrimFunc, with its buffers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, attrs_dict, buffer_fields, identity, is_buffer, kind_of
from pytest_tvmir.printer.base import call, identifier, quoted, short_dtype
from pytest_tvmir.printer.expressions import ScalarPrinter

# A field is left out if it prints as it does here. This table is part of the snapshot format.
_BUFFER_DEFAULTS = {
    "strides": "[]",
    "axis_separators": "[]",
    "allocated_addr": "[]",
    "elem_offset": "0",
    "data_alignment": "64",
    "offset_factor": "1",
    "buffer_type": "1",
}
# These are keyed by the values of TVM's ForKind and IterVarType.
_LOOP_KINDS = {
    0: "T.serial",
    1: "T.parallel",
    2: "T.vectorized",
    3: "T.unroll",
    4: "T.thread_binding",
}
_AXIS_KINDS = {0: "T.spatial", 1: "T.thread", 2: "T.reduce", 3: "T.scan", 4: "T.opaque"}
# In older releases these hold the rest of their scope as a body.
_DECLARATIONS = ("Bind", "Allocate", "AllocBuffer", "DeclBuffer", "AssertStmt")


class BufferPrinter(ScalarPrinter):
    def define_buffer(self, buffer: Any) -> str:
        """Name a buffer, and give the text of its declaration."""
        name = self.names[identity(buffer)] = self.numbered("buf")
        return f"{name}: {self.buffer_type(buffer)}"

    def buffer_type(self, buffer: Any) -> str:
        node = buffer_fields(buffer)
        node.skip("name")
        text = short_dtype(str(releases.dtype_name(node["dtype"]))) + self.show(node["shape"])
        keywords = []
        data, scope = node["data"], node["storage_scope"]
        if data is not None:
            scope = data.type_annotation.storage_scope
            if identity(data) in self.names:
                keywords.append(f"data={self.show(data)}")
            else:
                self.names[identity(data)] = f"{self.names[identity(buffer)]}.data"
        if scope not in ("", "global"):
            keywords.append(f"scope={quoted(scope)}")
        for name, value in node.unread():
            shown = self.show(value)
            if value is not None and shown != _BUFFER_DEFAULTS.get(name):
                keywords.append(f"{name}={shown}")
        return call("T.Buffer", text, *keywords) if keywords else text

    def print_Buffer(self, node: Node) -> str:
        if identity(node.obj) not in self.names:
            self.free_variable(node.obj)
        node.skip_rest()  # They are in its declaration.
        return self.names[identity(node.obj)]

    def free_variable(self, var: Any) -> str:
        if not is_buffer(var):
            return super().free_variable(var)
        self.out.add(f"{self.define_buffer(var)} = T.undeclared()")
        return self.names[identity(var)]

    def element(self, node: Node) -> str:
        indices = ", ".join(map(self.show, node["indices"]))
        return f"{self.show(node['buffer'])}[{indices or '()'}]"

    print_BufferLoad = element

    def print_BufferRegion(self, node: Node) -> str:
        ranges = ", ".join(self.span(item.min, item.extent) for item in node["region"])
        return f"{self.show(node['buffer'])}[{ranges or '()'}]"

    def span(self, start: Any, extent: Any) -> str:
        """Write `i` for one element, `0:n` from zero, and else `i:+n`, as TVM keeps the extent."""
        first, count = self.show(start), self.show(extent)
        if count == "1":
            return first
        return f"0:{count}" if first == "0" else f"{first}:+{count}"


class TirPrinter(BufferPrinter):
    """A method `write_<Kind>` takes a statement of that kind and adds its lines."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._depths = {"i": 0, "v": 0}

    def global_function(self, name: str, function: Any) -> None:
        node = Node(function)
        node.skip("buffer_map")
        handles = list(node["params"])
        parameters = releases.prim_func_parameters(function)
        self.index_dtype = _first_size_dtype(parameters)
        index = short_dtype(self.index_dtype)
        self.out.add("@prim_func" if index == "i64" else f"@prim_func(index={index})")
        attrs = releases.prim_func_attrs(attrs_dict(node["attrs"]))
        self.linkage(name, attrs)
        attrs_line = self.out.leave_room()

        signature = []
        names = self.name_parameters(parameters)
        for handle, parameter, parameter_name in zip(handles, parameters, names, strict=True):
            self.names.setdefault(identity(handle), f"{parameter_name}.handle")
            signature.append(f"{parameter_name}: {self._type_of(parameter)}")
        result = self.show(node["ret_type"])
        returns = "" if result in ("()", "None", "Type()") else f" -> {result}"
        with self.out.block(f"def {call(identifier(name), *signature)}{returns}"):
            self._statements(node["body"])
            self.add_unread(node)
        if attrs:
            self.out.fill(attrs_line, call("@attrs", *self.keywords(attrs)))

    def _type_of(self, var: Any) -> str:
        if is_buffer(var):
            return self.buffer_type(var)
        node = Node(var)
        return self.show(node["ty"] if "ty" in node else node["type_annotation"])

    def _statements(self, body: Any) -> None:
        """Write a body. The statements in a declaration's scope follow it at the same depth."""
        while body is not None:
            sequence = list(body.seq) if kind_of(body) == "SeqStmt" else [body]
            body = None
            for position, node in enumerate(map(Node, sequence), 1):
                holds_scope = node.kind in _DECLARATIONS and "body" in node
                if node.kind == "SeqStmt" or (holds_scope and position < len(sequence)):
                    with self.out.block("with T.scope()"):
                        self._statements(node.obj)
                    continue
                if holds_scope:
                    body = node["body"]
                getattr(self, f"write_{node.kind}", self._write_reflected)(node)
                self.add_unread(node)

    def _write_reflected(self, node: Node) -> None:
        body = None if node.kind in _DECLARATIONS else node["body"]
        if body is None:
            self.out.add("T." + self.reflect(node))
            return
        with self.out.block("with T." + self.reflect(node)):
            self._statements(body)

    @contextmanager
    def _nested(self, prefix: str, variables: list[Any]) -> Iterator[list[str]]:
        """Name loop variables and block axes by their depth, so that siblings use the same."""
        outer = depth = self._depths[prefix]
        names = []
        for var in variables:
            while f"{prefix}{depth}" in self.out.reserved:
                depth += 1
            names.append(f"{prefix}{depth}{self.dtype_suffix(var)}")
            self.names[identity(var)] = names[-1]
            depth += 1
        self._depths[prefix] = depth
        yield names
        self._depths[prefix] = outer

    def write_For(self, node: Node) -> None:
        loops = [node]  # A nest of plain loops prints as one T.grid.
        while self._is_plain(loops[-1]) and kind_of(loops[-1]["body"]) == "For":
            inner = Node(loops[-1]["body"])
            if not self._is_plain(inner):
                break
            loops.append(inner)
        with self._nested("i", [loop["loop_var"] for loop in loops]) as names:
            if self._is_plain(loops[-1]):
                extents = [self.show(loop["extent"]) for loop in loops]
                head = call("range" if len(loops) == 1 else "T.grid", *extents)
            else:
                head = self._loop_head(node)
            with self.out.block(f"for {', '.join(names)} in {head}"):
                self._statements(loops[-1]["body"])
        for loop in loops[1:]:
            self.add_unread(loop)

    def _is_plain(self, loop: Node) -> bool:
        start = loop["min"]
        return (
            loop["kind"] == 0
            and not loop["annotations"]
            and loop["thread_binding"] is None
            and loop["step"] is None
            and kind_of(start) == "IntImm"
            and start.value == 0
        )

    def _loop_head(self, loop: Node) -> str:
        arguments = self._domain(loop["min"], loop["extent"])
        if loop["step"] is not None:
            arguments.append(f"step={self.show(loop['step'])}")
        if loop["thread_binding"] is not None:
            arguments.append(f"thread={quoted(loop['thread_binding'].thread_tag)}")
        kind = int(loop["kind"])
        function = _LOOP_KINDS.get(kind, f"T.loop_kind_{kind}")
        return call(function, *arguments, *self._annotations(loop))

    def _domain(self, start: Any, extent: Any) -> list[str]:
        first, count = self.show(start), self.show(extent)
        return [count] if first == "0" else [f"min={first}", f"extent={count}"]

    def _annotations(self, node: Node) -> list[str]:
        annotations = {releases.tir_name(k): v for k, v in attrs_dict(node["annotations"]).items()}
        return [f"annotations={self.attribute(annotations)}"] if annotations else []

    def write_SBlockRealize(self, node: Node) -> None:
        block = Node(node["block"])
        values = [self.show(value) for value in node["iter_values"]]
        self._block(block, values, self._where(node["predicate"]))
        self.add_unread(block)

    def _where(self, condition: Any) -> list[str]:
        text = self.show(condition)
        return [] if text == "True" else [f"where={text}"]

    def write_SBlock(self, node: Node) -> None:
        self._block(node, ["None"] * len(node["iter_vars"]), ["realized=False"])

    def _block(self, block: Node, values: list[str], keywords: list[str]) -> None:
        axes = [Node(axis) for axis in block["iter_vars"]]
        with self._nested("v", [axis["var"] for axis in axes]) as names:
            bound = [
                f"{name}={self._axis(axis, value)}"
                for name, axis, value in zip(names, axes, values, strict=True)
            ]
            head = call("T.block", *bound, *keywords, *self._annotations(block))
            with self.out.block(f"with {head}"):
                self._block_body(block)

    def _axis(self, axis: Node, value: str) -> str:
        kind, domain = int(axis["iter_type"]), axis["dom"]
        arguments = [value]
        if domain is not None:
            arguments += self._domain(domain.min, domain.extent)
        if thread := axis["thread_tag"]:
            arguments.append(f"thread={quoted(thread)}")
        function = _AXIS_KINDS.get(kind, f"T.axis_kind_{kind}")
        return self.with_unread(call(function, *arguments), axis)

    def _block_body(self, block: Node) -> None:
        for buffer in block["alloc_buffers"]:
            self.out.add(f"{self.define_buffer(buffer)} = T.block_alloc_buffer()")
        for match in map(Node, block["match_buffers"]):
            source = self.show(match["source"])
            self.out.add(f"{self.define_buffer(match['buffer'])} = T.match_buffer({source})")
            self.add_unread(match)
        for access in ("reads", "writes"):
            if regions := block[access]:
                self.out.add(call(f"T.{access}", *map(self.show, regions)))
        if block["init"] is not None:
            with self.out.block("with T.init()"):
                self._statements(block["init"])
        self._statements(block["body"])

    def print_IterVar(self, node: Node) -> str:
        var = node["var"]
        return self._axis(node, self.names.get(identity(var)) or self.define_scalar(var, "t"))

    def write_AttrStmt(self, node: Node) -> None:
        key = quoted(releases.tir_name(node["attr_key"]))
        head = call("T.attr", self.show(node["node"]), key, self.show(node["value"]))
        with self.out.block(f"with {head}"):
            self._statements(node["body"])

    def write_BufferStore(self, node: Node) -> None:
        self.out.add(f"{self.element(node)} = {self.show(node['value'])}")

    def write_IfThenElse(self, node: Node) -> None:
        with self.out.block(f"if {self.show(node['condition'])}"):
            self._statements(node["then_case"])
        if node["else_case"] is not None:
            with self.out.block("else"):
                self._statements(node["else_case"])

    def write_While(self, node: Node) -> None:
        with self.out.block(f"while {self.show(node['condition'])}"):
            self._statements(node["body"])

    def write_Evaluate(self, node: Node) -> None:
        self.out.add(call("T.evaluate", self.show(node["value"])))

    def write_Return(self, node: Node) -> None:
        self.out.add(f"return {self.show(node['value'])}")

    def write_Bind(self, node: Node) -> None:
        var, value = node["var"], self.show(node["value"])
        name = self.names[identity(var)] = self.numbered("t")
        self.out.add(f"{name}: {self._type_of(var)} = {value}")

    def write_AllocBuffer(self, node: Node) -> None:
        allocation = call("T.alloc_buffer", *self._annotations(node))
        self.out.add(f"{self.define_buffer(node['buffer'])} = {allocation}")

    def write_DeclBuffer(self, node: Node) -> None:
        data = [] if node["data"] is None else [self.show(node["data"])]
        self.out.add(f"{self.define_buffer(node['buffer'])} = {call('T.decl_buffer', *data)}")

    def write_Allocate(self, node: Node) -> None:
        var = node["buffer_var"]
        name = self.names[identity(var)] = self.numbered("t")
        ty = short_dtype(node["dtype"]) + self.show(node["extents"])
        keywords = self._where(node["condition"]) + self._annotations(node)
        allocation = call("T.allocate", ty, *keywords)
        self.out.add(f"{name}: {self._type_of(var)} = {allocation}")


def _first_size_dtype(parameters: list[Any]) -> str:
    """Guess the dtype of a function's sizes and indices, which nearly always share one."""
    for buffer in filter(is_buffer, parameters):
        shape = buffer_fields(buffer)["shape"]
        if len(shape):
            return str(releases.scalar_dtype(shape[0]))
    return "int64"
