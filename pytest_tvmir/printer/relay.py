"""Print a Relay function, and Relay's types."""

from __future__ import annotations

import functools
from typing import Any

import tvm

from pytest_tvmir.ir import releases
from pytest_tvmir.ir.programs.relay_graph import Declaration, Layout, Scope, is_atom
from pytest_tvmir.ir.releases import Node, attrs_dict, identity, kind_of
from pytest_tvmir.printer.base import call, identifier, listed, short_dtype, tupled
from pytest_tvmir.printer.expressions import OperatorPrinter, stem_for

_STEMS = {
    "relay.Tuple": "tuple",
    "relay.Function": "func",
    "relay.If": "branch",
    "relay.Match": "matched",
    "relay.Let": "scoped",
    "relay.RefCreate": "ref",
    "relay.RefRead": "read",
    "relay.RefWrite": "written",
    "relay.Constant": "constant",
}


@functools.cache
def prelude_names() -> frozenset[str]:
    """Name the prelude's functions and types, which importers add even if they use none."""
    from tvm.relay.prelude import Prelude

    module = Prelude(tvm.IRModule()).mod
    return frozenset(
        str(v.name_hint) for v in (*module.get_global_vars(), *module.get_global_type_vars())
    )


class RelayTypePrinter(OperatorPrinter):
    index_dtype = "int32"
    _is_inferred = False

    def inferred(self, ty: Any) -> str:
        """Print a type that follows from the program, where the width of a size means nothing."""
        self._is_inferred = True
        text = self.show(ty)
        self._is_inferred = False
        return text

    def data_type(self, name: str, definition: Any) -> None:
        generic = self.type_parameters(definition.type_vars)
        with self.out.block(f"class {identifier(name)}{generic}"):
            for constructor in definition.constructors:
                inputs = map(self.show, constructor.inputs)
                self.out.add(call(identifier(constructor.name_hint), *inputs))

    def type_parameters(self, variables: Any) -> str:
        return self.show(variables) if variables else ""

    def print_relay_TensorType(self, node: Node) -> str:
        sizes = [
            str(size.value) if self._is_inferred and kind_of(size) == "IntImm" else self.show(size)
            for size in node["shape"]
        ]
        return short_dtype(releases.dtype_name(node["dtype"]) or "Tensor") + listed(sizes)

    def print_Any(self, node: Node) -> str:
        return "?"

    def print_PrimFuncType(self, node: Node) -> str:
        generic = self.type_parameters(node["type_params"])
        parts = [self.show(node["arg_types"]), self.show(node["ret_type"])]
        if constraints := node["type_constraints"]:
            parts.append(self.show(constraints))
        return f"Callable{generic}{listed(parts)}"

    def print_TypeVar(self, node: Node) -> str:
        node.skip("name_hint")
        kind = node["kind"]
        if identity(node.obj) not in self.names:
            self.names[identity(node.obj)] = self.numbered("T", f"_kind{kind}" if kind else "")
        return self.names[identity(node.obj)]

    def print_GlobalTypeVar(self, node: Node) -> str:
        node.skip("kind")
        self.mentions.add(str(node["name_hint"]))
        return identifier(node["name_hint"])

    def print_TypeCall(self, node: Node) -> str:
        return self.show(node["func"]) + self.type_parameters(node["args"])

    def print_relay_RefType(self, node: Node) -> str:
        return f"Ref[{self.show(node['value'])}]"

    def print_relay_Constructor(self, node: Node) -> str:
        node.skip("inputs", "tag")  # They are in the type's definition.
        return f"{self.show(node['belong_to'])}.{identifier(node['name_hint'])}"


class RelayPrinter(RelayTypePrinter):
    def global_function(self, name: str, function: Any) -> None:
        self._layout = Layout(function)
        self._stems: dict[int, str] = {}
        self._let_vars: dict[int, Any] = {}
        """The variable of each `let` whose value has no other use, by that value."""
        self._function(identifier(name), Node(function))

    def show(self, value: Any) -> str:
        is_relay = (kind_of(value) or "").startswith("relay.")
        if is_relay and identity(value) in self.names:
            return self.names[identity(value)]
        return super().show(value)

    # Statements

    def _function(self, name: str, node: Node) -> None:
        if attrs := attrs_dict(node["attrs"]):
            self.out.add(call("@attrs", *self.keywords(attrs)))
        name += self.type_parameters(node["type_params"])
        parameters = list(node["params"])
        names = self.name_parameters(parameters)
        signature = [
            self._declared(text, var, self.show(var.type_annotation))
            for text, var in zip(names, parameters, strict=True)
        ]
        with self.out.block(f"def {call(name, *signature)} -> {self.inferred(node['ret_type'])}"):
            (scope,) = self._layout.inner[identity(node.obj)]
            self.out.add(f"return {self._scope(scope, node['body'])}")
            self.add_unread(node)

    def _declared(self, name: str, var: Any, ty: str) -> str:
        node = Node(var)
        node.skip("vid", "type_annotation")
        return self.with_unread(f"{name}: {ty}", node)

    def _scope(self, scope: Scope, result: Any) -> str:
        """Print a scope's bindings, and give the text of its result."""
        lets = [member.let for member in scope.members if isinstance(member, Declaration)]
        for let in lets:
            # The variable is named ahead, since a function may call itself.
            self._name(let.var, self._stem(let.value))
            is_flat_let = kind_of(let.value) == "relay.Let" and not self._inner_scopes(let.value)
            is_used_once = self._layout.uses[identity(let.value)] == 1
            if is_used_once and not is_atom(let.value) and not is_flat_let:
                self._let_vars[identity(let.value)] = let.var
        for member in scope.members:
            if not isinstance(member, Declaration):
                self._bind(member)
            elif identity(member.let.value) not in self._let_vars:
                self.out.add(f"{self._let_target(member.let.var)} = {self.show(member.let.value)}")
        return self.show(result)

    def _inner_scopes(self, expr: Any) -> list[Scope]:
        return self._layout.inner[identity(expr)]

    def _name(self, expr: Any, stem: str) -> str:
        self._stems[identity(expr)] = stem
        name = self.names[identity(expr)] = self.out.placeholder(stem)
        return name

    def _let_target(self, var: Any) -> str:
        return "let " + self._declared(self.show(var), var, self.inferred(var.type_annotation))

    def _bind(self, expr: Any) -> None:
        node, scopes = Node(expr), self._inner_scopes(expr)
        if node.kind == "relay.Let" and not scopes:
            self.names[identity(expr)] = self.show(expr.body)
            return
        is_block = node.kind in ("relay.Function", "relay.If", "relay.Match", "relay.Let")
        value = "" if is_block else self.show(expr)
        var = self._let_vars.get(identity(expr))
        if var is not None:
            name, target = self.show(var), self._let_target(var)
        else:
            name = target = self._name(expr, self._stem(expr))
            if expr._checked_type_ is not None:
                target += f": {self.inferred(expr._checked_type_)}"
        if not is_block:
            self.out.add(f"{target} = {value}")
        elif node.kind == "relay.Function":
            self.out.add(target)
            self._function(name, node)
        else:
            self._branches(target, node, scopes)
            self.add_unread(node)

    def _branches(self, target: str, node: Node, scopes: list[Scope]) -> None:
        def branch(head: str, scope: Scope, result: Any) -> None:
            with self.out.block(head):
                self.out.add(f"{target} = {self._scope(scope, result)}")

        if node.kind == "relay.Let":
            node.skip("var", "value")
            branch("with scope", scopes[0], node["body"])
        elif node.kind == "relay.If":
            branch(f"if {self.show(node['cond'])}", scopes[0], node["true_branch"])
            branch("else", scopes[1], node["false_branch"])
        else:
            data = self.show(node["data"])
            with self.out.block(f"match {data if node['complete'] else call('partial', data)}"):
                for clause, scope in zip(node["clauses"], scopes, strict=True):
                    branch(f"case {self.show(clause.lhs)}", scope, clause.rhs)

    def _stem(self, expr: Any) -> str:
        kind = kind_of(expr)
        if kind == "relay.TupleGetItem":
            return f"{self._stems.get(identity(expr.tuple_value), 'item')}_{expr.index}"
        if kind != "relay.Call":
            return _STEMS.get(kind or "", "alias")
        if kind_of(expr.op) == "Op":
            return stem_for(expr.op.name)
        is_named = kind_of(expr.op) in ("GlobalVar", "relay.Constructor")
        return stem_for(expr.op.name_hint) if is_named else "call"

    # Expressions and patterns

    def print_relay_Var(self, node: Node) -> str:
        node.skip("vid")
        name = self.names[identity(node.obj)] = self.numbered("unbound")
        return f"({name}: {self.show(node['type_annotation'])})"

    def print_relay_Constant(self, node: Node) -> str:
        return self.tensor(node["data"])

    def print_relay_Call(self, node: Node) -> str:
        callee, attrs, type_arguments = node["op"], node["attrs"], node["type_args"]
        arguments = [self.show(argument) for argument in node["args"]]
        if kind_of(callee) == "Op":
            op = str(callee.name)
            self.ops.append(op)
            return call(f"relay.{op}", *arguments, *self.operator_attributes(op, attrs))
        if attrs is not None:
            arguments.append(f"attrs={self.show(attrs)}")
        if type_arguments:
            arguments.append(f"ty_args={self.inferred(type_arguments)}")
        return call(self.show(callee), *arguments)

    def print_relay_RefCreate(self, node: Node) -> str:
        return call("relay.RefCreate", self.show(node["value"]))

    def print_relay_RefRead(self, node: Node) -> str:
        return call("relay.RefRead", self.show(node["ref"]))

    def print_relay_RefWrite(self, node: Node) -> str:
        return call("relay.RefWrite", self.show(node["ref"]), self.show(node["value"]))

    def print_relay_PatternWildcard(self, node: Node) -> str:
        return "_"

    def print_relay_PatternVar(self, node: Node) -> str:
        return self._name(node["var"], "field")

    def print_relay_PatternTuple(self, node: Node) -> str:
        return tupled(map(self.show, node["patterns"]))

    def print_relay_PatternConstructor(self, node: Node) -> str:
        return call(self.show(node["constructor"]), *map(self.show, node["patterns"]))
