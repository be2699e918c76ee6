"""The search of variants, on a made-up operator whose drafts are sets of names."""

from pytest_tvmir.core.case import Case
from pytest_tvmir.extras.against import search
from pytest_tvmir.extras.against.effects import Observation, Pair
from pytest_tvmir.extras.sweep.variants import Variant, Variants, Variation

NAMES = [f"{kind}{number}" for kind in "abcdef" for number in range(8)]


class Sets(Variants):
    kinds_in_a_call = ()

    def __init__(self, names=NAMES):
        super().__init__("op", [])
        self._names = names

    def _find_origins(self):
        return {"small": frozenset(), "large": frozenset()}

    def _vary(self, draft):
        return (Variation(name[0], name, draft | {name}) for name in self._names)

    def _case_of(self, draft):
        return Case(draft)

    def _is_valid(self, draft):
        return True


def screen(batch):
    """The patch matters only with `c3` and `e5`, and `c3` alone runs a line of its own."""

    def pair(variant):
        names = set(variant.variations)
        lines = [("file", 1), *[("file", 2)] * ("c3" in names)]
        text = "other" if {"c3", "e5"} <= names else "same"
        return Pair(variant.label, Observation("same"), Observation(text, lines=lines))

    return {variant: pair(variant) for variant in batch}


def test_every_kind_and_then_every_variation_comes_before_any_repeats():
    variants = Sets()
    order = list(variants.in_order(variants.origins))
    singles = [variant.variations[0] for variant in order if len(variant.variations) == 1]
    assert {name[0] for name in singles[:6]} == set("abcdef")
    assert sorted(singles[: len(NAMES)]) == NAMES
    assert len({variant.key for variant in order}) == len(order)
    assert {len(variant.variations) for variant in order[:6]} >= {1, 2}


def test_one_more_variation_does_not_reorder_the_others():
    def singles(variants):
        found = (variant.variations for variant in variants.in_order(["small"]))
        return [names[0] for names in found if len(names) == 1 and names[0][0] == "a"]

    assert [name for name in singles(Sets([*NAMES, "a9"])) if name != "a9"] == singles(Sets())


def test_a_new_line_leads_to_a_pair_that_the_plain_order_does_not_reach():
    variants, budget = Sets(), 400
    plain = list(variants.in_order(variants.origins))[:budget]
    assert not list(search.worth_a_build(screen(plain)))
    found = search.screened_variants(variants, variants.origins, screen, budget)
    assert len(found) == budget
    assert {"c3", "e5"} <= set(next(search.worth_a_build(found)).variations)


def test_shrinking_drops_the_variations_that_do_not_matter():
    start = Variant("large", ("a1", "c3", "b2"))
    shrunk = search.shrunk(start, Sets(), lambda variant: "c3" in variant.variations)
    assert shrunk == Variant("large", ("c3",))
