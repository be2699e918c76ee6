"""Print TIR's buffers, and the expressions that reach into them."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, buffer_fields, identity, is_buffer
from pytest_tvmir.ir.text.scalars import ScalarPrinter
from pytest_tvmir.ir.text.syntax import call, quoted, short_dtype

# As printed. Like defaults.py, this is part of the snapshot format.
_BUFFER_DEFAULTS = {
    "strides": "[]",
    "axis_separators": "[]",
    "allocated_addr": "[]",
    "elem_offset": "0",
    "data_alignment": "64",
    "offset_factor": "1",
    "buffer_type": "1",
}


class BufferPrinter(ScalarPrinter):
    def define_buffer(self, buffer: Any) -> str:
        """Name a buffer, and give the text of its declaration."""
        name = self.names[identity(buffer)] = self.numbered("buf")
        return f"{name}: {self.buffer_type(buffer)}"

    def buffer_type(self, buffer: Any) -> str:
        node = buffer_fields(buffer)
        node.skip("name")
        text = short_dtype(str(releases.dtype_name(node["dtype"]))) + self.show(node["shape"])
        keywords, data, scope = [], node["data"], node["storage_scope"]
        if data is not None:
            scope = data.type_annotation.storage_scope
            if identity(data) in self.names:
                keywords.append(f"data={self.show(data)}")
            else:
                self.names[identity(data)] = f"{self.names[identity(buffer)]}.data"
        if scope not in ("", "global"):
            keywords.append(f"scope={quoted(scope)}")
        for name, value in node.unread():
            if value is not None and (shown := self.show(value)) != _BUFFER_DEFAULTS.get(name):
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
        """`i` for one element, `0:n` from zero, and else `i:+n`, since TVM keeps the extent."""
        first, count = self.show(start), self.show(extent)
        if count == "1":
            return first
        return f"0:{count}" if first == "0" else f"{first}:+{count}"
