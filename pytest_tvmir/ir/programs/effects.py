"""Relax from `export_tvm` whose methods take and return effects, such as a KV cache."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from tvm import relax

from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.releases import Node, attrs_dict, functions_of, identity, kind_of, name_of
from pytest_tvmir.ir.walking import definitions_in, walk
from pytest_tvmir.tensors.signatures import Parameter

INITIALIZER = "_initialize_effect"
_CREATE_CACHE = "vm.builtin.attention_kv_cache_create"
_VIEW_CACHE = "vm.builtin.attention_kv_cache_view"


class _Returns(Enum):
    OUTPUTS = auto()
    RETURNED_CACHES = auto()
    GIVEN_CACHES = auto()
    """The caches that were passed in. A method appends to them in place."""
    APPENDED = auto()


class EffectsProgram(RelaxProgram):
    """Each run starts with fresh effects. They are neither inputs nor outputs."""

    appended: Callable[[], Any] | None = None
    """Makes a module whose method returns, in place of each cache, what it appends to it."""
    _returns: _Returns = _Returns.OUTPUTS

    def caches(self) -> tuple[Program, Program] | None:
        """Hold the caches against the module before the passes, or else against the appends."""
        if not (self.effects() and self._returns_effects() and self._cache_places()):
            return None
        if isinstance(self._original, EffectsProgram):
            if not (
                self._original._returns_effects()
                and self._effect_kinds() == self._original._effect_kinds()
            ):
                return None
            expected = self._original._returning(_Returns.RETURNED_CACHES)
        else:
            module = self.appended() if self.appended else None
            if module is None:
                expected = self._returning(_Returns.GIVEN_CACHES)
            else:
                expected = self._returning(_Returns.APPENDED)
                expected.module = module
        return self._returning(_Returns.RETURNED_CACHES), expected

    def _returning(self, what: _Returns) -> EffectsProgram:
        program = copy.copy(self)
        program._returns = what
        program._shows_all_buffers = False
        return program

    def _cache_places(self) -> list[int]:
        """Find the KV caches among the effects."""
        initializer = self.module[INITIALIZER]
        definitions = definitions_in(initializer)

        def resolved(expr: Any) -> Any:
            return resolved(definitions[identity(expr)]) if identity(expr) in definitions else expr

        return [
            place
            for place, field in enumerate(getattr(resolved(initializer.body.body), "fields", ()))
            if any(node["global_symbol"] == _CREATE_CACHE for node in walk(resolved(field)))
        ]

    def _results(self, builder: Any, given: Any, result: Any) -> Any:
        if self._returns is _Returns.OUTPUTS:
            return result[0] if self._returns_effects() else result
        effects = given if self._returns is _Returns.GIVEN_CACHES else builder.emit(result[1])
        caches = [builder.emit(effects[place]) for place in self._cache_places()]
        if self._returns is not _Returns.APPENDED:
            views = (relax.Call(relax.ExternFunc(_VIEW_CACHE), [cache]) for cache in caches)
            caches = list(map(builder.emit, views))
        return relax.Tuple(caches)

    def _signature(self, name: str | None = None) -> list[Parameter]:
        effects = range(0) if name else self.effects()
        return [p for place, p in enumerate(super()._signature(name)) if place not in effects]

    def _input_count(self) -> int:
        return self.effects().start if self.effects() else super()._input_count()

    def for_inputs(self, samples: Sequence[Sequence[Any]]) -> Program:
        return self  # A spec gives every type.

    def public_functions(self) -> list[str]:
        return [name for name in super().public_functions() if name != INITIALIZER]

    def entry_name(self) -> str:
        names = self.public_functions()
        return names[0] if not self.entry and len(names) == 1 else super().entry_name()

    def effects(self) -> range:
        """Return the places of the effects among the parameters."""
        method = self.module[self.entry_name()]
        kinds = self._effect_kinds()
        names = list(map(name_of, method.params))
        if "packed_effects" in names:
            return range(names.index("packed_effects"), names.index("packed_effects") + 1)
        given = [kind_of(Node(var)["ty"]) for var in method.params]
        count = int(attrs_dict(method.attrs).get("num_input", 0))
        # `num_input` counts an effect once, though it may have several parameters.
        for start in range(max(count - len(kinds), 0), count):
            if kinds and given[start : start + len(kinds)] == kinds:
                return range(start, start + len(kinds))
        return range(0)

    def variables(self) -> list[Any]:
        effects = self.effects()
        return [var for place, var in enumerate(super().variables()) if place not in effects]

    def callable_module(self) -> Any:
        """Replace the method with a function that creates the effects and then calls it."""
        module = super().callable_module()
        name = self.entry_name()
        effects = self.effects()
        if not effects:
            return module
        method = module[name].without_attr("params")
        builder = relax.BlockBuilder(module)
        inner = builder.add_func(method.without_attr("global_symbol"), f"{name}_with_effects")
        params = list(relax.utils.copy_with_new_vars(method).params)
        before, after = params[: effects.start], params[effects.stop :]
        with builder.function("caller", before + after, pure=False, private=True):
            fresh = builder.emit(module.get_global_var(INITIALIZER)())
            is_packed = name_of(params[effects.start]) == "packed_effects"
            given = [fresh] if is_packed else [fresh[n] for n in range(len(effects))]
            result = builder.emit(inner(*before, *given, *after))
            caller = builder.emit_func_output(self._results(builder, fresh, result))
        module = builder.get()
        module[name] = module[caller].with_attr("global_symbol", name)
        del module[caller]
        return module

    def _effect_kinds(self) -> list[str | None]:
        """Return the kind of each effect's type."""
        if INITIALIZER not in functions_of(self.module):
            return []
        return _field_kinds(Node(self.module[INITIALIZER])["ret_ty"])

    def _returns_effects(self) -> bool:
        ty = Node(self.module[self.entry_name()])["ret_ty"]
        return len(_field_kinds(ty)) == 2 and _field_kinds(ty.fields[1]) == self._effect_kinds()


def _field_kinds(ty: Any) -> list[str | None]:
    return list(map(kind_of, ty.fields)) if kind_of(ty) == "TupleType" else []
