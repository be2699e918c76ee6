"""Export a module so that it also returns what happens inside it.

The calls of its submodules show which is the first wrong one. What it appends to a KV cache need
not show in its outputs at all.
"""

from __future__ import annotations

import functools
import importlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree
from tvm import relax

from pytest_tvmir.core.tracebacks import Attempt
from pytest_tvmir.frontends import values
from pytest_tvmir.ir.walking import walk
from pytest_tvmir.tensors.comparison import Array, Tolerance, compare

# The names of the KV cache's functions that change nothing except by appending end in these.
_PLAIN_USES = ("_create", "_append", "_view")


@dataclass
class Record:
    """One call of a submodule. It holds TVM's symbolic tensors until it is filled with arrays."""

    name: str
    kind: str
    inputs: list[Any]
    outputs: list[Any] = field(default_factory=list)
    inner: list[Record] = field(default_factory=list)

    def all(self) -> Iterator[Record]:
        yield self
        for record in self.inner:
            yield from record.all()

    def filled(self, arrays: Iterator[Any]) -> Record:
        """Return a copy with the next arrays in place of its tensors, in the order of `all`."""
        inputs = [next(arrays) for _ in self.inputs]
        outputs = [next(arrays) for _ in self.outputs]
        inner = [record.filled(arrays) for record in self.inner]
        return replace(self, inputs=inputs, outputs=outputs, inner=inner)


def named_submodules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the submodules at any depth, under the names that torch would give them."""
    if module.define_subroutine:  # The values inside a subroutine cannot leave it.
        return
    nn = importlib.import_module("tvm.relax.frontend.nn")
    members: Any = vars(module).items()
    if isinstance(module, nn.ModuleList):
        members = enumerate(module)
    elif isinstance(getattr(module, "modules", None), dict):  # It is a ModuleDict.
        members = module.modules.items()
    for name, member in members:
        if isinstance(member, nn.Module):
            yield f"{prefix}{name}", member
            yield from named_submodules(member, f"{prefix}{name}.")


def recorded(model: Any, method: Callable[..., Any], root: Record) -> Callable[..., Any]:
    """Make a method fill in `root` as it is exported, and return all the tensors of that."""
    nn = importlib.import_module("tvm.relax.frontend.nn")

    def leaves(nest: Any, kind: type = nn.Tensor) -> list[Any]:
        return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, kind)]

    def traced(*arguments: Any) -> Any:
        stack = [root]

        def forward(name: str, kind: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            record = Record(name, kind, leaves((args, kwargs)))
            stack[-1].inner.append(record)
            stack.append(record)
            result = original(*args, **kwargs)
            stack.pop().outputs = leaves(result)
            return result

        with ExitStack() as patches:
            shared = {id(member): (name, member) for name, member in named_submodules(model)}
            for name, member in shared.values():
                if hasattr(member, "forward"):
                    spy = functools.partial(forward, name, type(member).__name__, member.forward)
                    patches.enter_context(mock.patch.object(member, "forward", spy))
            result = method(*arguments)
        root.outputs = leaves(result)
        tensors = [each for record in root.all() for each in (*record.inputs, *record.outputs)]
        return [*tensors, *leaves(result, nn.Object)]

    return traced


@contextmanager
def recording_in_torch(module: Any) -> Iterator[list[Record]]:
    """Record the calls of a torch module's submodules. Its copies keep the hooks."""
    records = []
    stack = []

    def arrays(nest: Any) -> list[Array]:
        return [values.to_numpy(x) for x in pytree.tree_leaves(nest) if isinstance(x, torch.Tensor)]

    def before(name: str, member: Any, args: Any, kwargs: Any) -> None:
        record = Record(name, "", arrays((args, kwargs)))
        records.append(record)
        stack.append(record)

    def after(member: Any, args: Any, result: Any) -> None:
        stack.pop().outputs = arrays(result)

    with ExitStack() as hooks:
        for name, member in module.named_modules():
            first = functools.partial(before, name)
            hooks.enter_context(member.register_forward_pre_hook(first, with_kwargs=True))
            hooks.enter_context(member.register_forward_hook(after))
        yield records


def first_wrong(
    roots: Sequence[Record], in_torch: Sequence[Record], tolerance: Tolerance
) -> str | None:
    """Name the innermost submodule that gets the right inputs and gives other outputs."""
    twins = _twins(roots, in_torch)

    def differ(actual: Sequence[Array], expected: Sequence[Array]) -> bool | None:
        """Compare the arrays of like type. Return None if the two sides have no such pair."""
        pairs = zip(actual, expected, strict=False)
        alike = [(a, b) for a, b in pairs if (a.shape, a.dtype) == (b.shape, b.dtype)]
        return any(compare([a], [b], tolerance) for a, b in alike) if alike else None

    def search(outer: Record, suspect: str) -> str | None:
        for record in outer.inner:
            twin = twins.get(id(record))
            is_wrong = differ(record.outputs, twin.outputs) if twin else None
            if twin and is_wrong:
                if differ(record.inputs, twin.inputs):
                    return f"{suspect}, before it calls {record.name}"
                own = f"{record.name} ({record.kind})"
                return search(record, own) or own
            if is_wrong is None:  # Nothing is known of this call, but its own calls may tell.
                found = search(record, suspect)
                if found:
                    return found
        return None

    for root in roots:
        if found := search(root, f"{root.kind}.{root.name}"):
            return found
    return None


def _twins(roots: Sequence[Record], in_torch: Sequence[Record]) -> dict[int, Record]:
    """Map the id of each of TVM's calls to torch's, if both call that submodule equally often."""
    ours = defaultdict(list)
    for root in roots:
        for record in root.all():
            if record is not root:
                ours[record.name].append(record)
    twins: dict[int, Record] = {}
    for name, records in ours.items():
        theirs = [record for record in in_torch if record.name == name]
        if len(records) == len(theirs):
            twins.update(zip(map(id, records), theirs, strict=True))
    return twins


def with_appended_entries(model: Any, export: Callable[[], Any]) -> Any:
    """Export a model so that it returns what it has appended to each cache, and not the cache.

    Return None if the model may change a cache in another way than by its `append`.
    """
    nn = importlib.import_module("tvm.relax.frontend.nn")
    caches = list(_instances(model, nn.KVCache, nn.Module, set()))
    if any(type(cache) is not nn.KVCache for cache in caches):
        return None
    with Attempt(), ExitStack() as stack:
        for cache in caches:
            entries: list[Any] = []
            for name, spy in (("append", _append), ("finalize", _finalize)):
                method = functools.partial(spy, cache, entries)
                stack.enter_context(mock.patch.object(cache, name, method))
        module = export()
        called = {str(node["global_symbol"]) for node in walk(list(module.functions.values()))}
        if all(name.endswith(_PLAIN_USES) for name in called if "kv_cache" in name):
            return module
    return None


def _append(cache: Any, entries: list[Any], entry: Any) -> None:
    entries.append(entry._expr)
    type(cache).append(cache, entry)


def _finalize(cache: Any, entries: list[Any]) -> list[Any]:
    nothing = relax.op.zeros([0, *cache.unit_shape], cache.dtype)
    result = relax.BlockBuilder.current().emit(relax.op.concat(entries) if entries else nothing)
    cache.cache = None
    entries.clear()
    return [result]


def _instances(value: Any, kind: type, module_type: type, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, kind):
        yield value
    elif isinstance(value, module_type | list | tuple | dict):
        owned: Any = vars(value) if isinstance(value, module_type) else value
        items = owned.values() if isinstance(owned, dict) else owned
        for item in items:
            yield from _instances(item, kind, module_type, seen)
