"""Print a Relax function."""

from __future__ import annotations

from typing import Any

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of
from pytest_tvmir.printer.base import call, identifier, listed, quoted, short_dtype
from pytest_tvmir.printer.expressions import OUTPUT_STEM, OperatorPrinter, stem_for

# These attributes refer to symbolic sizes by name.
_SYMBOL_ATTRS = ("tir_var_lower_bound", "tir_var_upper_bound", "tir_non_negative_var")
# The result of a call is named after this field of its callee, and other values by their kind.
_CALLEE_NAME_FIELDS = {"Op": "name", "GlobalVar": "name_hint", "ExternFunc": "global_symbol"}
_STEMS = {
    "Tuple": "tuple",
    "Constant": "constant",
    "ShapeExpr": "shape",
    "If": "branch",
    "Function": "func",
    "ExternFunc": "func",
    "Var": "alias",
    "DataflowVar": "alias",
}


class RelaxPrinter(OperatorPrinter):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._stems: dict[int, str] = {}

    def global_function(self, name: str, function: Any) -> None:
        attrs = attrs_dict(function.attrs)
        self.linkage(name, attrs)
        self._function(identifier(name), Node(function), attrs)

    # Statements

    def _function(self, name: str, node: Node, attrs: dict[str, Any]) -> None:
        node.skip("attrs")
        if not node["is_pure"]:
            self.out.add("@impure")
        attrs_line = self.out.leave_room()  # Which bounds matter is known only after the body.
        parameters = list(node["params"])
        named = zip(self.name_parameters(parameters), parameters, strict=True)
        signature = [f"{text}: {self._type_of(var)}" for text, var in named]
        with self.out.block(f"def {call(name, *signature)} -> {self.show(node['ret_ty'])}"):
            self.out.add(f"return {self._sequence(node['body'])}")
            self.add_unread(node)
        about_symbols = {name: attrs.pop(name) for name in _SYMBOL_ATTRS if name in attrs}
        if keywords := sorted(self.keywords(attrs) + self._symbol_keywords(about_symbols)):
            self.out.fill(attrs_line, call("@attrs", *keywords))

    def _symbol_keywords(self, attrs: dict[str, Any]) -> list[str]:
        """Write the bounds of the symbols that the function uses, under our names for them."""
        keywords = []
        for name, value in attrs.items():
            if isinstance(value, releases.Map):
                bounds = {str(symbol): bound for symbol, bound in value.items()}
                entries = [
                    f"{ours}: {self.attribute(bounds[theirs])}"
                    for theirs, ours in self.symbols
                    if theirs in bounds
                ]
                text = "{" + ", ".join(entries) + "}"
            elif isinstance(value, releases.Array):
                text = listed(ours for theirs, ours in self.symbols if theirs in list(value))
            else:
                text = self.attribute(value)
            if text not in ("{}", "[]"):
                keywords.append(f"{name}={text}")
        return keywords

    def _sequence(self, expr: Any) -> str:
        """Print the blocks of a body, and give the text of its result."""
        if kind_of(expr) != "SeqExpr":
            return self.show(expr)
        node = Node(expr)
        after_plain_block = False
        for block in map(Node, node["blocks"]):
            is_dataflow = block.kind == "DataflowBlock"
            bindings = block["bindings"]
            # A plain block needs a head only where it could not be seen without one.
            if is_dataflow or after_plain_block or not bindings:
                with self.out.block("with dataflow" if is_dataflow else "with block"):
                    self._bindings(bindings, is_dataflow)
            else:
                self._bindings(bindings, is_dataflow)
            self.add_unread(block)
            after_plain_block = not is_dataflow
        return self.with_unread(self.show(node["body"]), node)

    def _bindings(self, bindings: Any, in_dataflow: bool) -> None:
        for binding in map(Node, bindings):
            var, value = binding["var"], binding["value"]
            stem = "match_cast" if binding.kind == "MatchCast" else self._stem(value)
            is_output = in_dataflow and kind_of(var) != "DataflowVar"
            name = self.out.placeholder(OUTPUT_STEM if is_output else stem)
            self.names[identity(var)] = name
            self._stems[identity(var)] = stem
            target = f"{name}: {self._type_of(var, value)}"
            if binding.kind == "MatchCast":
                cast = call("R.match_cast", self.show(value), self.show(binding["ty"]))
                self.out.add(f"{target} = {cast}")
            else:
                self._assign(name, target, value)
            self.add_unread(binding)

    def _assign(self, name: str, target: str, value: Any) -> None:
        node = Node(value)
        if node.kind == "Function":
            self.out.add(target)
            self._function(name, node, attrs_dict(value.attrs))
        elif node.kind == "If":
            heads = {"true_branch": f"if {self.show(node['cond'])}", "false_branch": "else"}
            for branch, head in heads.items():
                with self.out.block(head):
                    self.out.add(f"{target} = {self._sequence(node[branch])}")
            self.add_unread(node)
        elif node.kind == "SeqExpr":
            with self.out.block("with sequence"):
                self.out.add(f"{target} = {self._sequence(value)}")
        else:
            self.out.add(f"{target} = {self.show(value)}")

    def _stem(self, value: Any) -> str:
        kind = kind_of(value)
        if kind == "TupleGetItem":
            return f"{self._stems.get(identity(value.tuple_value), 'item')}_{value.index}"
        if kind != "Call" or not self._is_relax_call(value):
            return _STEMS.get(kind or "", "value")
        callee = value.op
        if kind_of(callee) == "Op" and callee.name.startswith("relax.call_") and value.args:
            callee = value.args[0]
        field = _CALLEE_NAME_FIELDS.get(kind_of(callee) or "")
        return stem_for(getattr(callee, field)) if field else "call"

    # Expressions

    def _hoisted(self, node: Node) -> str:
        """Bind an operand that needs lines of its own. Only unnormalized IR has one."""
        name = self.out.placeholder("inline")
        self._assign(name, name, node.obj)
        node.skip_rest()
        return name

    print_Function = print_If = print_SeqExpr = _hoisted

    def print_DataflowVar(self, node: Node) -> str:
        return self.print_Var(node)

    def free_variable(self, var: Any) -> str:
        if releases.scalar_dtype(var):
            return super().free_variable(var)
        name = self.names[identity(var)] = self.numbered("unbound")
        return f"({name}: {self._type_of(var)})"

    @staticmethod
    def _is_relax_call(expr: Any) -> bool:
        """Tell a Relax call from a TIR intrinsic, for which newer releases use the same node."""
        return kind_of(expr.op) != "Op" or not releases.tir_name(expr.op.name).startswith("tir.")

    def print_Call(self, node: Node) -> str:
        if not self._is_relax_call(node.obj):
            return super().print_Call(node)
        callee, attrs = node["op"], node["attrs"]
        arguments = [self.show(argument) for argument in node["args"]]
        if kind_of(callee) == "Op":
            op = str(callee.name)
            self.ops.append(op)
            function = (
                op.replace("relax.", "R.", 1) if op.startswith("relax.") else self.show(callee)
            )
            arguments += self.operator_attributes(op, attrs)
        else:
            function = self.show(callee)
            if attrs is not None:
                arguments.append(f"attrs={self.show(attrs)}")
        if type_arguments := node["ty_args"]:
            arguments.append(f"ty_args={self.show(type_arguments)}")
        return call(function, *arguments)

    def print_ShapeExpr(self, node: Node) -> str:
        return call("R.shape", self.show(node["values"]))

    def print_PrimValue(self, node: Node) -> str:
        return self.show(node["value"])

    def print_DataTypeImm(self, node: Node) -> str:
        return call("R.dtype", self.show(node["value"]))

    def print_Constant(self, node: Node) -> str:
        value = node["value"]
        if isinstance(value, releases.DataType):
            return self.print_DataTypeImm(node)
        if not isinstance(value, releases.Tensor):
            return call("const", self.show(value), self.show(node["ty"]))
        is_plain = kind_of(node["ty"]) == "TensorType" and node["ty"].vdevice is None
        text = self.tensor(value)
        return text if is_plain else f"({text}: {self.show(node['ty'])})"

    def print_ExternFunc(self, node: Node) -> str:
        keywords = self.keywords(attrs_dict(node["attrs"]))
        return call("R.ExternFunc", quoted(node["global_symbol"]), *keywords)

    # Types

    def _type_of(self, var: Any, value: Any = None) -> str:
        ty = Node(var)["ty"]
        if kind_of(value) == "PrimValue" and kind_of(ty) == "PrimType":
            return short_dtype(str(ty.dtype))  # Its value, which newer releases omit, follows.
        return self.show(ty)

    def print_Type(self, node: Node) -> str:
        return "None"

    def print_AnyType(self, node: Node) -> str:
        return "Object"

    def print_StringType(self, node: Node) -> str:
        return "String"

    def print_PrimType(self, node: Node) -> str:
        dtype, value = super().print_PrimType(node), node["value"]
        return dtype if value is None else call("Prim", dtype, f"value={self.show(value)}")

    def print_TensorType(self, node: Node) -> str:
        shape, rank, device = node["shape"], node["ndim"], node["vdevice"]
        if shape is None:
            sizes = self._sizes(None, rank)
        elif kind_of(shape) == "ShapeExpr":
            sizes = self.show(shape.values)
        else:
            sizes = f"[*{self.show(shape)}]"
        text = short_dtype(releases.dtype_name(node["dtype"]) or "Tensor") + sizes
        return text if device is None else f"{text} @ {self.show(device)}"

    def print_ShapeType(self, node: Node) -> str:
        return "Shape" + self._sizes(node["values"], node["ndim"])

    def _sizes(self, sizes: Any, rank: int) -> str:
        if sizes is not None:
            return self.show(sizes)
        return "[...]" if rank < 0 else listed(["?"] * rank)

    def print_FuncType(self, node: Node) -> str:
        parameters = "..." if node["params"] is None else self.show(node["params"])
        parts = [parameters, self.show(node["ret"])]
        if node["derive_func"] is not None:
            parts.append(self.show(node["derive_func"]))
        return ("Callable" if node["purity"] else "ImpureCallable") + listed(parts)
