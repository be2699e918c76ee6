"""Relax from `export_tvm` whose methods take and return effects, such as a KV cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import relax

from pytest_tvmir.core.signature import Parameter
from pytest_tvmir.ir.programs.base import Program
from pytest_tvmir.ir.programs.relax import RelaxProgram
from pytest_tvmir.ir.releases import Node, attrs_dict, kind_of, name_of

INITIALIZER = "_initialize_effect"


class EffectsProgram(RelaxProgram):
    """Each run starts with fresh effects. They are neither inputs nor outputs."""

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
        """Their places among the parameters."""
        method, kinds = self.module[self.entry_name()], self._kinds()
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
        module, name, effects = super().callable_module(), self.entry_name(), self.effects()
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
            caller = builder.emit_func_output(result[0] if self._returns_effects() else result)
        module = builder.get()
        module[name] = module[caller].with_attr("global_symbol", name)
        del module[caller]
        return module

    def _kinds(self) -> list[str | None]:
        names = [var.name_hint for var in self.module.get_global_vars()]
        return (
            _field_kinds(Node(self.module[INITIALIZER])["ret_ty"]) if INITIALIZER in names else []
        )

    def _returns_effects(self) -> bool:
        ty = Node(self.module[self.entry_name()])["ret_ty"]
        return len(_field_kinds(ty)) == 2 and _field_kinds(ty.fields[1]) == self._kinds()


def _field_kinds(ty: Any) -> list[str | None]:
    return list(map(kind_of, ty.fields)) if kind_of(ty) == "TupleType" else []
