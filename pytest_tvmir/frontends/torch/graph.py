"""The ops of an fx graph, which both torch frontends import."""

from __future__ import annotations

import builtins
import functools
import operator
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx
from torch.export import Dim
from torch.utils import _pytree as pytree

from pytest_tvmir.core.case import Case
from pytest_tvmir.core.tracebacks import Attempt, is_of_interest, short_path
from pytest_tvmir.frontends import values
from pytest_tvmir.frontends.graph import (
    Graph,
    LoneOp,
    Matches,
    Observed,
    Part,
    Replayed,
    converted_by,
)
from pytest_tvmir.frontends.torch.open_results import Ordering, OrderingWatch, why_unspecified
from pytest_tvmir.frontends.torch.script import FxScriptWriter

_FRAME = re.compile(r'File "(.*)", line (\d+)')  # This matches a frame of a node's stack trace.
_PICKS = (operator.getitem, getattr)  # These take an item from a tuple or a named tuple.


class FxGraph(Graph):
    """An op is a position among the nodes that call something."""

    options_for_a_part: dict[str, Any]

    def __init__(
        self, module: fx.GraphModule, inputs: Sequence[Any], writer: FxScriptWriter
    ) -> None:
        """Run the graph in torch. `inputs` has a value for each placeholder."""
        self.module = module
        self._writer = writer
        self.nodes = list(module.graph.nodes)
        self._ops = [node for node in self.nodes if node.op.startswith("call_")]
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self._reference: dict[fx.Node, Any] = dict(zip(placeholders, inputs, strict=True))
        for node in self.nodes[:-1]:
            if node not in self._reference:
                self._reference[node] = self._evaluate(node, self._reference)
        self._live = _ancestors(self.result_nodes(), lambda node: True)
        self._unspecified = set(filter(self._is_unspecified, self._ops))

    @abstractmethod
    def import_graph(self, graph: fx.Graph, outputs: Sequence[fx.Node]) -> Any:
        """Give the IRModule for a graph with the same placeholders and these outputs."""

    @abstractmethod
    def converter(self, node: fx.Node) -> Any: ...

    def results(self) -> Any:
        """Return the nest of nodes that the model returns."""
        return self.nodes[-1].args[0]

    def result_nodes(self) -> list[fx.Node]:
        found: list[fx.Node] = []
        fx.map_arg(self.results(), found.append)
        return found

    def __len__(self) -> int:
        return len(self._ops)

    def _evaluate(self, node: fx.Node, known: dict[fx.Node, Any]) -> Any:
        interpreter = self._interpreter
        interpreter.env = {
            operand: values.copied(known[operand]) for operand in node.all_input_nodes
        }
        with torch.no_grad():
            return interpreter.run_node(node)

    @functools.cached_property
    def _interpreter(self) -> fx.Interpreter:
        return fx.Interpreter(self.module, garbage_collect_values=False)

    def _is_unspecified(self, node: fx.Node) -> bool:
        """Say whether a node's result is random or uninitialised memory."""
        return bool(
            why_unspecified(lambda: values.flat_outputs(self._evaluate(node, self._reference)))
        )

    def _is_observable(self, node: fx.Node) -> bool:
        """Say whether to compare a node's value. A tuple is seen through its picks, if any."""
        value = self._reference[node]
        if node not in self._live or node in self._unspecified:
            return False
        if isinstance(value, tuple | list) and not all(u.target in _PICKS for u in node.users):
            return all(isinstance(item, torch.Tensor) for item in value)
        return isinstance(value, torch.Tensor)

    def convert(self, count: int) -> tuple[Any, list[str]]:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        left_out = set(self._ops[count:])
        for node in self.nodes[:-1]:
            if node not in left_out:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].name = node.name  # fx renames `input`, and the signature has not.
        observed = list(filter(self._is_observable, self._ops[:count])) or self.nodes[:1]
        outputs = tuple(copies[node] for node in observed)
        graph.output(outputs)
        return self.import_graph(graph, outputs), [node.name for node in observed]

    def _as_observed(self, node: fx.Node, leaves: list[Any]) -> Any:
        """Return TVM's value in the framework's types, so that the next op can take it."""
        wanted, structure = pytree.tree_flatten(self._reference[node])
        shapes = [getattr(leaf, "shape", None) for leaf in leaves]
        if shapes != [tuple(tensor.shape) for tensor in wanted]:
            return self._reference[node]
        tensors = [values.to_torch(a).to(w.dtype) for a, w in zip(leaves, wanted, strict=True)]
        return pytree.tree_unflatten(tensors, structure)

    def _with_ties(
        self,
        node: fx.Node,
        known: dict[fx.Node, Any],
        observed: Observed,
        orderings: dict[Any, Ordering | None],
    ) -> Any:
        """Evaluate a node, with TVM's order of ties where that is a valid one."""
        is_plain = not isinstance(node.target, torch._ops.HigherOrderOperator)
        with OrderingWatch() if is_plain else nullcontext() as watch:
            value = self._evaluate(node, known)
        orderings[node] = watch.found if watch else None
        ordering = orderings.get(node.args[0] if node.target in _PICKS else node)
        leaves, structure = pytree.tree_flatten(value)
        if ordering is None or len(observed.get(node.name, ())) != len(leaves):
            return value
        adopted = map(ordering.adopting, leaves, observed[node.name])
        return pytree.tree_unflatten(list(adopted), structure)

    def outputs_with_ties(self, observed: Observed) -> list[Any]:
        known = dict(self._reference)
        orderings: dict[Any, Ordering | None] = {}
        for node in self._ops:
            known[node] = self._with_ties(node, known, observed, orderings)
        return values.flat_outputs(fx.map_arg(self.results(), known.__getitem__))

    def replay(self, observed: Observed) -> Iterator[Replayed]:
        known = dict(self._reference)
        orderings: dict[Any, Ordering | None] = {}
        places = {node: index for index, node in enumerate(self._ops)}
        for node in self._ops:
            with Attempt() as attempt:
                known[node] = self._with_ties(node, known, observed, orderings)
            if attempt.error:  # An earlier value was wrong, such as an index that is out of range.
                continue
            if node.name in observed:
                blamed = node
                while blamed.target in _PICKS and self._is_hidden_tuple(blamed.args[0], observed):
                    blamed = blamed.args[0]
                yield Replayed(
                    places[blamed], observed[node.name], values.flat_outputs(known[node])
                )
                known[node] = self._as_observed(node, observed[node.name])

    def _is_hidden_tuple(self, node: Any, observed: Observed) -> bool:
        """Say whether a node is an op that gives a tuple, which is seen only through picks."""
        if not (isinstance(node, fx.Node) and node.op.startswith("call_")):
            return False
        return node.name not in observed and isinstance(self._reference[node], tuple | list)

    def outputs(self, observed: Observed) -> list[Any]:
        nest = fx.map_arg(self.results(), lambda n: observed.get(n.name, self._reference[n]))
        return values.flat_outputs(nest)

    def dropped_write(self, gives_actual: Matches, gives_expected: Matches) -> int | None:
        whole, writers = self._run_in_place(dropped=())
        if not (writers and gives_expected(whole)):
            return None
        # Drop each write alone. Then drop ever more of the last ones.
        tails = (writers[start:] for start in reversed(range(len(writers) - 1)))
        for dropped in (*([writer] for writer in writers), *tails):
            if gives_actual(self._run_in_place(dropped)[0]):
                effective = (w for w in dropped if not gives_expected(self._run_in_place([w])[0]))
                return self._ops.index(next(effective, dropped[0]))
        return None

    def _run_in_place(self, dropped: Sequence[fx.Node]) -> tuple[list[Any], list[fx.Node]]:
        """Run so that writes last, as in torch. Return the outputs, and the ops that write."""
        known = {n: values.copied(v) for n, v in self._reference.items() if n not in self._ops}
        writers = []
        for node in self._ops:
            operands = {operand: known[operand] for operand in node.all_input_nodes}
            tensors = [t for t in pytree.tree_leaves(operands) if isinstance(t, torch.Tensor)]
            versions = [tensor._version for tensor in tensors]
            self._interpreter.env = values.copied(operands) if node in dropped else operands
            with torch.no_grad():
                known[node] = self._interpreter.run_node(node)
            if versions != [tensor._version for tensor in tensors]:
                writers.append(node)
        return values.flat_outputs(fx.map_arg(self.results(), known.__getitem__)), writers

    def describe(self, op: int) -> tuple[str, str]:
        node = self._ops[op]
        name = self._name(node)
        origins = [str(source.target) for source in node.meta.get("from_node", ())]
        if origins and origins[0].startswith("aten.") and origins[0] != name:
            name += f" (decomposed from {origins[0]})"
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        places = [
            f"from {short_path(file)}:{line}" for file, line in frames if is_of_interest(file)
        ]
        return ", ".join([name, *places[-1:]]), converted_by(self.converter(node))

    def _name(self, node: fx.Node) -> str:
        if node.op == "call_module":
            return f"nn.{type(self.module.get_submodule(node.target)).__name__} ({node.target})"
        if node.op == "call_method":
            return f"Tensor.{node.target}"
        is_aten = hasattr(node.target, "overloadpacket")
        return str(node.target if is_aten else node.target.__name__)

    def part(self, op: int | None) -> Part:
        if op is None:
            kept, results = set(self.nodes[:-1]), self.results()
        else:
            kept, results = self._nodes_for(self._ops[op])
        graph, inputs = self._subgraph(kept, results)
        expected = values.flat_outputs(fx.map_arg(results, self._reference.__getitem__))
        dynamic = [_dynamic_axes(node) for node in inputs]
        write = functools.partial(self._writer.write, self.module, graph, dynamic, expected)
        return Part([values.to_numpy(self._reference[node]) for node in inputs], write)

    def alone(self, op: int) -> LoneOp | None:
        node = self._ops[op]
        if node.target in _PICKS and self._is_hidden_tuple(node.args[0], {}):
            return None
        kept, results = self._nodes_for(node)
        graph, inputs = self._subgraph(kept, results)
        if not all(isinstance(self._reference[each], torch.Tensor) for each in inputs):
            return None
        tensors = tuple(values.copied(self._reference[each]).detach() for each in inputs)
        dynamic = tuple(dict.fromkeys(_dynamic_axes(each), Dim.AUTO) for each in inputs)
        case = Case(
            fx.GraphModule(self.module, graph),
            tensors,
            frontend=self._writer.frontend,
            options=self.options_for_a_part,
            dynamic_shapes=dynamic if any(dynamic) else None,
        )
        types = [(tensor.shape, tensor.dtype) for tensor in tensors]
        needed = [place for place, other in enumerate(self._ops[:op]) if other in kept]
        value = self._reference[node]
        has_tensors = isinstance(value, torch.Tensor | tuple | list)
        is_a_size = isinstance(value, torch.Size) or not has_tensors
        return LoneOp(op, case, repr((self._without_names(graph), types)), needed, is_a_size)

    def _without_names(self, graph: fx.Graph) -> list[Any]:
        """Describe what a graph computes. Layers of one configuration are alike."""
        places = {node: place for place, node in enumerate(graph.nodes)}
        described = []
        for node in graph.nodes:
            target = None if node.op == "placeholder" else node.target
            if node.op == "call_module":
                target = self.module.get_submodule(node.target)
            operands = fx.map_arg((node.args, node.kwargs), lambda other: f"%{places[other]}")
            described.append((target, operands))
        return described

    def _nodes_for(self, node: fx.Node) -> tuple[set[fx.Node], Any]:
        """Give the nodes that a model of one op must have, and the nest of its results."""

        def is_needed(other: fx.Node) -> bool:
            # Sizes and tuples cannot be inputs, so the ops that make them come along.
            return other.op == "get_attr" or not isinstance(self._reference[other], torch.Tensor)

        kept = _ancestors([node], is_needed)
        picks = [user for user in node.users if user.target in _PICKS and user in self._live]
        if picks and isinstance(self._reference[node], tuple | list):
            return kept | set(picks), tuple(picks)
        return kept, node

    def _subgraph(self, kept: set[fx.Node], results: Any) -> tuple[fx.Graph, list[fx.Node]]:
        """Give a graph of some nodes, and the nodes that have become its inputs."""
        used = {operand for node in kept for operand in node.all_input_nodes}
        inputs = [
            n for n in self.nodes if n in used - kept or (n in kept and n.op == "placeholder")
        ]
        graph = fx.Graph()
        copies = {}
        for node in inputs:
            name = f"{node.name}_" if hasattr(builtins, node.name) else node.name
            copies[node] = graph.placeholder(name)
        for node in self.nodes:
            if node in kept and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].type = None
        graph.output(fx.map_arg(results, copies.__getitem__))
        return graph, inputs


def without_output_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the importer's options that reshape the result, since a part must return a tuple."""
    reshaping = ("unwrap_unit_return_tuple", "no_bind_return_tuple")
    return {name: value for name, value in options.items() if name not in reshaping}


def _ancestors(roots: Sequence[fx.Node], follows: Any) -> set[fx.Node]:
    """Return these nodes, and those that they depend on through nodes that `follows` accepts."""
    found = set(roots)
    pending = list(roots)
    while pending:
        fresh = [n for n in pending.pop().all_input_nodes if n not in found and follows(n)]
        found.update(fresh)
        pending += fresh
    return found


def _dynamic_axes(node: fx.Node) -> list[int]:
    shape = getattr(node.meta.get("val"), "shape", ())
    return [axis for axis, size in enumerate(shape) if isinstance(size, torch.SymInt)]
