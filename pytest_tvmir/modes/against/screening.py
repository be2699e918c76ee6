"""Import many variants without running them. Both sides do this in the same way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pytest_tvmir.core.case import Case, Lowering, Settings
from pytest_tvmir.core.errors import CrashError
from pytest_tvmir.core.observation import Observation
from pytest_tvmir.core.variants import Variant, Variants
from pytest_tvmir.modes.against.observing import observation_of
from pytest_tvmir.modes.against.tracing import Trace, Tracer
from pytest_tvmir.session.pending import PendingTest

_CRASHED = Observation(symptoms=[CrashError.__name__], is_wrong=True, verdict=CrashError.__name__)
_warm: set[tuple[type, str | None]] = set()


class Screener:
    def __init__(
        self, test: PendingTest, variants: Variants[Any], settings: Settings, tracer: Tracer
    ) -> None:
        self.test, self.variants, self.settings, self._tracer = test, variants, settings, tracer
        self.trace = Trace()
        """What all the variants have run."""

    def valid(self, candidates: Iterable[Variant]) -> list[Variant]:
        from pytest_tvmir.check.validity import valid_among

        return list(valid_among(candidates, self.variants, self.settings.timeout))

    def screen(self, batch: Sequence[Variant], lowers: bool) -> dict[str, Observation]:
        """Give an observation for each variant, by its label."""
        from pytest_tvmir.check.evaluate import evaluate
        from pytest_tvmir.check.running.batches import guarded_map

        lowering = Lowering.RESULT if lowers else Lowering.NONE
        in_the_child = replace(self.settings, isolate="none", lowering=lowering)

        def screened(variant: Variant) -> tuple[Observation, Trace]:
            self._tracer.take()
            observation = observation_of(evaluate(self._case(variant), in_the_child), lowering)
            trace = self._tracer.take()
            return replace(observation, lines=sorted(trace.lines)), trace

        for variant in {variant.origin: variant for variant in batch}.values():
            # What a frontend loads on its first use must outlast the child.
            case = self._case(variant)
            if (kind := (type(self.variants), case.frontend)) not in _warm:
                _warm.add(kind)
                evaluate(case, self.settings)
        results = guarded_map(screened, batch, self.settings.timeout)
        for _, trace in filter(None, results):
            self.trace |= trace
        pairs = zip(batch, results, strict=True)
        return {variant.label: found[0] if found else _CRASHED for variant, found in pairs}

    def _case(self, variant: Variant) -> Case:
        case = self.test.automatic(self.variants.case(variant), variant.label)
        return replace(case, unverified="only imported", is_expected=lambda failure: True)
