"""The variants that are derived from the suites' cases."""

import itertools
import re

import pytest

from pytest_tvmir.check.running.supervisor import guarded_map
from pytest_tvmir.extras.sweep.operators import valid_among
from pytest_tvmir.extras.sweep.plugin import load_suite
from pytest_tvmir.extras.sweep.variants import Variant


def variants_of(suite, operator):
    return load_suite(suite).operators(suite)[operator]


@pytest.mark.parametrize(
    ("operator", "variant", "is_valid", "call"),
    [
        ("Squeeze", ("squeeze", "opset 12"), True, "Squeeze(data: f32[1, 3, 4, 5], axes=[0]), opset 12"),
        ("Squeeze", ("squeeze", "values greater by 1 in axes"), False, None),
        ("Squeeze", ("squeeze", "axes with a longer last axis"), False, None),
        ("Div", ("div_example", "a in int32", "all constant"), True, "Div(a: i32[2], b: i32[2]), opset 14; a, b constant"),
        ("Div", ("div_example", "a in int32", "zeros in b"), False, None),
        ("Relu", ("relu", "inside If"), True, "Relu(x: f32[3, 4, 5]), opset 14; inside If"),
    ],
)  # fmt: skip
def test_the_reference_decides_which_onnx_variants_are_valid(operator, variant, is_valid, call):
    variants, variant = variants_of("onnx-variants", operator), Variant(variant[0], variant[1:])
    assert variants.exists(variant)
    assert list(valid_among([variant], variants, 10)) == [variant] * is_valid
    assert not is_valid or variants.case(variant).call == call


@pytest.mark.parametrize(
    ("suite", "operators"),
    [("onnx-variants", ["Conv", "Concat", "Resize", "TopK"]), ("opinfo-variants", ["cat", "sum"])],
)
def test_labels_are_unique_and_name_the_same_case_every_time(suite, operators):
    for operator in operators:
        first, second = variants_of(suite, operator), variants_of(suite, operator)
        order = list(itertools.islice(first.in_order(first.origins), 24))
        assert order == list(itertools.islice(second.in_order(second.origins), 24))
        assert len({variant.label for variant in order}) == 24
        valid = list(valid_among(order, first, 10))
        assert len(valid) >= 8
        assert [repr(first.case(v).inputs) for v in valid] == [repr(second.case(v).inputs) for v in valid]  # fmt: skip


def test_only_a_search_gives_an_operand_from_a_shape_the_shape_of_the_input():
    label = "expand_dim_unchanged; shape from a static shape; shape is the shape of input"
    swept, searched = (variants_of("onnx-variants", "Expand") for _ in range(2))
    searched.is_searched = True
    assert searched.exists(Variant.labelled(label))
    assert not swept.exists(Variant.labelled(label))


def test_the_variations_of_every_onnx_operator_can_be_listed():
    operators = load_suite("onnx-variants").operators("onnx-variants").values()
    origins = (
        variants.children(Variant(o)) for variants in operators for o in [*variants.origins][:1]
    )
    assert sum(any(children) for children in origins) > len(operators) * 0.8


def test_an_item_that_crashes_or_hangs_costs_only_its_own_result():
    def work(item):
        while item == "hang":
            pass
        return item if item != "crash" else __import__("os").abort()

    assert guarded_map(work, ["a", "crash", "b", "hang"], 1) == ["a", None, "b", None]


def test_a_sweep_of_variants_stores_its_results(project):
    arguments = "--tvm-sweep=onnx-variants", "-k", "Softsign", "--tvm-sweep-samples=1"
    file = "snapshots/sweeps/onnx-variants/Softsign.txt"
    project.bless(*arguments).expect("onnx-variants sweep", changed=[file])
    assert len(re.findall(r"# sample softsign.*\n# ", project.read(file))) == 8
    assert project.run(*arguments).ret == pytest.ExitCode.OK
