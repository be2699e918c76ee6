"""Copy TIR into plain objects, which are quick to read and the same on every release."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_tvmir.interpreter.errors import CannotInterpret
from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, identity, is_buffer, is_node
from pytest_tvmir.tensors.dtypes import numpy_dtype

_BINARY = (
    *("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max", "And", "Or"),
    *("EQ", "NE", "LT", "LE", "GT", "GE"),
    *("LShift", "RShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
)
# The fields of each kind of node. One that ends in "?" is missing in some release.
_FIELDS = {
    **dict.fromkeys(_BINARY, "a b"),
    **dict.fromkeys(("Not", "BitwiseNot"), "a"),
    **dict.fromkeys(("IntImm", "FloatImm", "StringImm", "Cast", "Evaluate", "Return"), "value"),
    **dict.fromkeys(("Break", "Continue"), ""),
    "Op": "name",
    "GlobalVar": "name_hint",
    "Range": "min extent",
    "IterVar": "var dom iter_type thread_tag",
    "Select": "condition true_value false_value",
    "Let": "var value body",
    "Ramp": "base stride",
    "Broadcast": "value",
    "Shuffle": "vectors indices",
    "Call": "op args",
    "BufferLoad": "buffer indices predicate?",
    "BufferRegion": "buffer region",
    "CommReducer": "lhs rhs result identity_element",
    "SeqStmt": "seq",
    "BufferStore": "buffer indices value predicate?",
    "Bind": "var value",
    "AllocBuffer": "buffer",
    "DeclBuffer": "buffer data?",
    "For": "loop_var min extent step kind thread_binding body",
    "While": "condition body",
    "IfThenElse": "condition then_case else_case",
    "AssertStmt": "condition",
    "AttrStmt": "attr_key value body",
    "SBlockRealize": "iter_values predicate block",
    "SBlock": "iter_vars reads writes alloc_buffers match_buffers init body",
    "MatchBufferRegion": "buffer source",
}
# These say nothing of what a node computes. Any other field must be in the table above.
_HINTS = (
    *("ty", "dtype", "ty_args", "attrs", "annotations", "lanes"),
    *("error_kind", "message_parts", "node"),
)
_RENAMED = {"kind": "loop_kind", "thread_tag": "tag"}  # Tir has attributes of those names.
_REDUCTION_AXIS = 2  # This is TVM's `IterVar.CommReduce`.
# The `node` of any other AttrStmt is a hint.
_ATTRIBUTES_WITH_A_NODE = ("thread_extent", "virtual_thread", "reduce_scope")


class Tir:
    """A node of TIR, with its fields as attributes."""

    def __init__(self, kind: str, original: Any) -> None:
        self.kind = kind
        self.original = original
        self.children: list[Tir] = []
        self.dtype: Any = None
        """The numpy dtype of one element. It is None for a statement or a pointer."""
        self.lanes = 1

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def walk(self, enters: Callable[[Tir], bool] = lambda node: True) -> Iterator[Tir]:
        """Yield this node and those below it, but not below a node that `enters` refuses."""
        pending, seen = [self], {self}
        while pending:
            node = pending.pop()
            yield node
            if enters(node):
                fresh = [child for child in node.children if child not in seen]
                seen.update(fresh)
                pending += reversed(fresh)

    @cached_property
    def text(self) -> str:
        """Return its line of TVMScript. The printer puts declarations before it."""
        return str(self.original).splitlines()[-1].strip()

    @cached_property
    def size(self) -> int:
        """Count the nodes that are evaluated, each as often as it is used."""
        if self.kind in ("Buffer", "Op"):
            return 0
        return 1 + sum(child.size for child in self.children)

    @cached_property
    def accesses(self) -> int:
        own = 1 if self.kind in ("BufferLoad", "BufferStore") else 0
        return own + sum(child.accesses for child in self.children)

    @cached_property
    def stored(self) -> set[Tir]:
        """Return the buffers and pointers that it may write through, directly or by a view."""
        if self.kind == "BufferStore":
            return {self.buffer, *self.buffer.children}
        is_pointer = self.kind == "Bind" and self.var.dtype is None
        if is_pointer or self.kind in ("DeclBuffer", "MatchBufferRegion", "Evaluate"):
            return {node for node in self.walk() if node.kind in ("Var", "Buffer")}
        return set().union(*(child.stored for child in self.children))

    @cached_property
    def declared_buffers(self) -> set[Tir]:
        found = set[Tir]().union(*(child.declared_buffers for child in self.children))
        if self.kind in ("AllocBuffer", "DeclBuffer", "MatchBufferRegion"):
            found.add(self.buffer)
        elif self.kind == "SBlock":
            found.update(self.alloc_buffers)
        return found

    @cached_property
    def fewest_iterations(self) -> int:
        """Count the iterations that are sure to be asked for, to give up early on a large nest."""
        if self.kind in ("IfThenElse", "While") or self.dtype is not None:
            return 0
        inner = sum(child.fewest_iterations for child in self.children)
        if self.kind == "For" and self.extent.kind == "IntImm" and not self.thread_tag:
            return int(self.extent.value) * max(inner, 1)
        return inner

    @cached_property
    def thread_tag(self) -> str | None:
        """Return the GPU axis that a statement binds. Virtual threads are ordinary loops."""
        tag = ""
        if self.kind == "For" and self.thread_binding is not None:
            tag = self.thread_binding.tag
        elif self.kind == "AttrStmt" and self.attr_key == "thread_extent":
            tag = self.node.tag
        return tag if tag and not tag.startswith(("vthread", "cthread")) else None

    @cached_property
    def has_a_loop_of_its_tag(self) -> bool:
        """Say whether an inner loop has the same tag. Lowering gives the two one variable."""
        inner = (node.thread_binding for node in self.body.walk() if node.kind == "For")
        return any(binding and binding.tag == self.thread_binding.tag for binding in inner)

    @cached_property
    def reduction_axes(self) -> list[Tir]:
        return [axis for axis in self.iter_vars if axis.iter_type == _REDUCTION_AXIS]

    @cached_property
    def reduced_variables(self) -> set[Tir]:
        """Return the variables along which the blocks in a statement reduce."""
        found = set[Tir]().union(*(child.reduced_variables for child in self.children))
        if self.kind == "SBlockRealize":
            found |= self.own_reduced_variables
        return found

    @cached_property
    def own_reduced_variables(self) -> set[Tir]:
        bindings = zip(self.block.iter_vars, self.iter_values, strict=True)
        found: set[Tir] = set()
        for axis, value in bindings:
            if axis.iter_type == _REDUCTION_AXIS:
                found.update(node for node in value.walk() if node.kind == "Var")
        return found


class Reader:
    """A reader copies each object once, so that all uses of a variable are one node."""

    def __init__(self) -> None:
        self._nodes: dict[int, Tir] = {}

    def read(self, value: Any) -> Any:
        if isinstance(value, releases.Array | list):
            return [self.read(item) for item in value]
        if not is_node(value):
            return str(value) if isinstance(value, str) else value
        key = identity(value)
        if key not in self._nodes:
            self._nodes[key] = self._new(value)
        return self._nodes[key]

    def _new(self, value: Any) -> Tir:
        node = Node(value)
        if is_buffer(value):
            return self._buffer(value)
        if node.kind == "PrimFunc":
            return self._function(value)
        if node.kind in ("Var", "DataflowVar"):
            variable = Tir("Var", value)
            variable.name = releases.name_of(value)
            variable.dtype, variable.lanes = parse_dtype(releases.scalar_dtype(value))
            return variable
        return self._with_fields(node)

    def _with_fields(self, node: Node) -> Tir:
        tir = Tir(node.kind.removeprefix("te."), node.obj)
        if tir.kind not in _FIELDS:
            raise CannotInterpret(f"the interpreter does not know the node {tir.kind}")
        for field in _FIELDS[tir.kind].split():
            name = field.removesuffix("?")
            if name not in node and not field.endswith("?"):
                raise CannotInterpret(f"in this TVM, {tir.kind} no longer has the field {name}")
            if name in ("reads", "writes"):  # They only repeat the body, so they are no children.
                setattr(tir, name, self.read(node[name]))
            else:
                self._set(tir, _RENAMED.get(name, name), node[name])
        if tir.kind == "Op":
            tir.name = releases.tir_name(tir.name).removeprefix("tir.")
            return tir
        if tir.kind == "AttrStmt" and tir.attr_key in _ATTRIBUTES_WITH_A_NODE:
            self._set(tir, "node", node["node"])
            if tir.node.kind not in ("IterVar", "CommReducer"):
                raise CannotInterpret(f"the attribute {tir.attr_key} is of a {tir.node.kind}")
        node.skip(*_HINTS)
        for name, value in node.unread():
            if value is not None:
                raise CannotInterpret(f"the interpreter does not know {tir.kind}'s field {name}")
        tir.dtype, tir.lanes = parse_dtype(releases.scalar_dtype(node.obj))
        if tir.kind in ("IntImm", "FloatImm"):
            tir.constant = np.asarray(tir.value).astype(tir.dtype)[()]
        return tir

    def _buffer(self, value: Any) -> Tir:
        buffer = Tir("Buffer", value)
        fields = releases.buffer_fields(value)
        buffer.name = releases.name_of(value)
        buffer.dtype, buffer.lanes = parse_dtype(releases.dtype_name(fields["dtype"]))
        layout = fields["layout"]
        if buffer.dtype is None or (layout is not None and not layout.is_trivial()):
            raise CannotInterpret(f"the interpreter does not know the layout of {buffer.name}")
        for name in ("shape", "strides", "elem_offset"):
            setattr(buffer, name, self.read(fields[name]))
        # In older releases the views of one allocation share a pointer, which has the scope.
        self._set(buffer, "data", fields["data"])
        buffer.scope = str(value.scope())
        return buffer

    def _function(self, value: Any) -> Tir:
        function = Tir("PrimFunc", value)
        function.params = self.read(releases.prim_func_parameters(value))
        self._set(function, "body", value.body)
        return function

    def _set(self, tir: Tir, name: str, value: Any) -> None:
        value = self.read(value)
        setattr(tir, name, value)
        items = value if isinstance(value, list) else [value]
        tir.children += (item for item in items if isinstance(item, Tir))


def parse_dtype(name: str | None) -> tuple[Any, int]:
    """Return the numpy dtype of an element and the number of vector lanes."""
    if name in (None, "handle"):
        return None, 1
    element, _, lanes = str(name).partition("x")
    dtype = numpy_dtype(element)
    # What an 8-bit float does when it overflows depends on the target.
    if dtype is None or element.startswith("float8") or not (lanes or "1").isdigit():
        raise CannotInterpret(f"the interpreter does not know the dtype {name}")
    return dtype, int(lanes or 1)
