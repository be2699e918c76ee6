"""Two modules print alike if and only if they are structurally equal."""

import copy
import random

import numpy as np
import pytest
from building import Tensor, const, module_of, prim_value, size, structural_equal, tensor, text, tir
from tvm import relax
from tvm.relax import op

ONE_ULP_UP = float(np.nextafter(np.float32(1), np.float32(2)))
# A program is a list of steps, and a step is one choice from each of these.
CHOICES = {
    "kind": [
        "unary",
        "binary",
        "scalar",
        "table",
        "attribute",
        "prim",
        "tuple",
        "cast",
        "if",
        "local",
    ],
    "left": range(4),
    "right": range(4),
    "unary": [op.exp, op.negative, op.nn.relu],
    "binary": [op.add, op.subtract],
    "scalar": [0.0, -0.0, 1.0, ONE_ULP_UP, float("nan")],
    "scalar_shape": [(), (1,), (1, 1)],
    "table_place": [0, 17, 63],
    "table_dtype": ["uint8", "int8", "float32"],
    "alpha": [0.25, 0.250001],
    "prim": [("int32", 1), ("int64", 1), ("int64", 2), ("float32", 1.0), ("float64", 1.0)],
    "index": [0, 1],
    "leaves_dataflow": [False, False, True],
    "ends_dataflow": [False, False, False, True],
}
HEADS = {
    "one_symbol": [False, True],
    "pure": [False, True],
    "private": [False, True],
    "attrs": [
        {},
        {"a": 1},
        {"a": 2},
        {"a": "1"},
        {"a": [1]},
        {"b": 1},
        {"a": "tensor 1"},
        {"a": "tensor 2"},
    ],
}


def choose(rng, table):
    return {key: rng.choice(options) for key, options in table.items()}


def mutated(rng, program):
    program = copy.deepcopy(program)
    place, action = rng.randrange(len(program)), rng.random()
    if place == 0 or action < 0.8:
        table = CHOICES if place else HEADS
        for key in rng.sample(list(table), 1 if place == 0 else 3):
            program[place][key] = rng.choice(table[key])
    elif action < 0.9:
        program.insert(place, choose(rng, CHOICES))
    else:
        program.append(program.pop(place))
    return program


def build(rng, program):
    """Variables and symbols get random names, which must not matter."""
    head, *steps = program
    n = size(rng.choice("nm"))
    m = n if head["one_symbol"] else size(rng.choice("nm"))
    x, y = (relax.Var(name, Tensor([s, 2], "float32")) for name, s in (("x", n), ("y", m)))
    flag = relax.Var("flag", Tensor([], "bool"))
    attrs = {k: tensor([int(v[-1])]) if "tensor" in str(v) else v for k, v in head["attrs"].items()}
    builder, visible = relax.BlockBuilder(), [x]

    def emit(step, emit_to=None):
        a, b = (visible[-1 - step[side] % len(visible)] for side in ("left", "right"))
        var = (emit_to or builder.emit)(
            expression(builder, step, a, b, flag), f"v{rng.randrange(9)}"
        )
        visible.append(var)
        return var

    with builder.function("main", [x, y, flag], attrs, pure=head["pure"], private=head["private"]):
        while steps:
            if steps[0]["kind"] in ("if", "local"):
                emit(steps.pop(0))
                continue
            outer = list(visible)
            with builder.dataflow():
                while steps and steps[0]["kind"] not in ("if", "local"):
                    step = steps.pop(0)
                    if step["leaves_dataflow"]:
                        outer.append(emit(step, builder.emit_output))
                    else:
                        emit(step)
                    if step["ends_dataflow"]:
                        break
            visible[:] = outer
        builder.emit_func_output(visible[-1])
    return builder.get()


def expression(builder, step, a, b, flag):
    kind = step["kind"]
    if kind == "binary":
        return step["binary"](a, b)
    if kind == "scalar":
        return op.add(a, const(np.full(step["scalar_shape"], step["scalar"], "float32")))
    if kind == "table":
        table = const(np.arange(64) == step["table_place"], step["table_dtype"])
        return op.add(a, op.astype(op.sum(table), "float32"))
    if kind == "attribute":
        return op.nn.leakyrelu(a, step["alpha"])
    if kind == "prim":
        builder.emit(prim_value(tir.const(step["prim"][1], step["prim"][0])))
    if kind == "tuple":
        return relax.TupleGetItem(builder.emit(relax.Tuple([a, b])), step["index"])
    if kind == "cast":
        return builder.match_cast(a, Tensor([size(), 2], "float32")) if step["index"] else a
    if kind == "if":
        return relax.If(flag, step["unary"](a), step["binary"](a, b))
    if kind == "local":
        p = relax.Var("p", Tensor(ndim=2, dtype="float32"))
        builder.emit(relax.Function([p], relax.Tuple([p, b]), is_pure=bool(step["index"])))
    return step["unary"](a)


@pytest.mark.parametrize("seed", range(4))
def test_text_and_structure_agree(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(150):
        program = [choose(rng, HEADS), *(choose(rng, CHOICES) for _ in range(rng.randint(1, 6)))]
        first, second = build(rng, program), build(rng, mutated(rng, program))
        verdicts.append(bool(structural_equal(first, second)))
        assert (text(first) == text(second)) == verdicts[-1], text(first) + text(second)
    assert 20 < sum(verdicts) < 130  # Both directions were tried.


def test_a_tiny_attribute_shows_even_where_structural_equality_misses_it():
    small, smaller = (
        module_of(lambda _, x, a=a: op.nn.leakyrelu(x, a), [1]) for a in (2e-20, 1e-20)
    )
    assert text(small) != text(smaller)
