"""The normal form of Relay."""

import random
import sys

import numpy as np
import pytest
import tvm
from building import structural_equal, text

relay = pytest.importorskip("tvm.relay")


def typed(expr):
    return relay.transform.InferType()(tvm.IRModule.from_expr(expr))


def test_a_shared_expression_is_named_once_where_all_its_uses_see_it():
    x, flag = relay.var("x", shape=(relay.Any(),)), relay.var("flag", shape=(), dtype="bool")
    shared = relay.exp(x)
    branch = relay.If(flag, shared + shared, relay.log(shared) * relay.const(1.000001))
    assert text(typed(relay.Function([x, flag], branch))) == (
        "def main(x: f32[?], flag: bool[]) -> f32[?]:\n"
        "    exp: f32[?] = relay.exp(x)\n"
        "    if flag:\n"
        "        add: f32[?] = relay.add(exp, exp)\n"
        "        branch: f32[?] = add\n"
        "    else:\n"
        "        log: f32[?] = relay.log(exp)\n"
        "        multiply: f32[?] = relay.multiply(log, const(1.000001, f32))\n"
        "        branch: f32[?] = multiply\n"
        "    return branch\n"
    )


def test_references_and_a_nested_let():
    x, cell, done, inner = relay.var("x", shape=()), *map(relay.var, "abc")
    write = relay.RefWrite(cell, relay.Let(inner, x, inner + inner))
    body = relay.Let(cell, relay.RefCreate(x), relay.Let(done, write, relay.RefRead(cell)))
    assert text(typed(body)).splitlines()[1:] == [
        "    let ref: Ref[f32[]] = relay.RefCreate(x)",
        "    with scope:",
        "        let alias: f32[] = x",
        "        add: f32[] = relay.add(alias, alias)",
        "        scoped: f32[] = add",
        "    let written: () = relay.RefWrite(ref, scoped)",
        "    read: f32[] = relay.RefRead(ref)",
        "    return read",
    ]


def test_only_the_used_part_of_the_prelude_is_printed():
    module = relay.prelude.Prelude(tvm.IRModule()).mod
    _, cons, nil = module.get_type("List")
    x = relay.var("x", shape=(2,))
    module["main"] = relay.Function([x], module.get_global_var("hd")(cons(x, nil())))
    printed = text(relay.transform.InferType()(module))
    heads = [line.split("(")[0] for line in printed.splitlines() if line[:1].isalpha()]
    assert heads == ["def main", "def hd[T0]", "class List[T0]:"]
    assert "    match partial(xs):\n        case List.Cons(field, _):" in printed


def test_a_long_program_needs_no_recursion():
    x = result = relay.var("x", shape=(1,))
    for _ in range(2 * sys.getrecursionlimit()):
        result = relay.exp(result)
    assert len(set(text(tvm.IRModule({"main": relay.Function([x], result)})).splitlines())) == 4


CHOICES = {
    "kind": ["unary", "binary", "scalar", "table", "alpha", "tuple", "if", "let", "call", "ref"],
    "left": range(3),
    "right": range(3),
    "unary": ["exp", "negative"],
    "scalar": [0.0, -0.0, 1.0, 1.000001],
    "place": [0, 31],
    "alpha": [0.25, 0.2501],
    "index": [0, 1],
}


def build(rng, steps):
    x, flag = relay.var("x", shape=(2,)), relay.var("flag", shape=(), dtype="bool")
    values = [x]
    for step in steps:
        a, b = (values[-1 - step[side] % len(values)] for side in ("left", "right"))
        unary, var = getattr(relay, step["unary"]), relay.var(rng.choice("pq"))
        table = relay.const((np.arange(32) == step["place"]).astype("float32"))
        parameter = relay.var("parameter", shape=(2,))
        options = {
            "unary": unary(a),
            "binary": a - b,
            "scalar": a + relay.const(step["scalar"]),
            "table": a + relay.sum(table),
            "alpha": relay.nn.leaky_relu(a, step["alpha"]),
            "tuple": relay.TupleGetItem(relay.Tuple([a, b]), step["index"]),
            "if": relay.If(flag, unary(a), b),
            "let": relay.Let(var, a, (var, b)[step["index"]] - b),
            "call": relay.Function([parameter], parameter - b)(a),
            "ref": relay.RefRead(relay.RefCreate(a)),
        }
        values.append(options[step["kind"]])
    return typed(relay.Function([x, flag], values[-1]))


@pytest.mark.parametrize("seed", range(3))
def test_text_and_structure_agree(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(120):
        steps = [{k: rng.choice(v) for k, v in CHOICES.items()} for _ in range(rng.randint(1, 6))]
        changed = [dict(step) for step in steps]
        rng.choice(changed).update(
            {k: rng.choice(CHOICES[k]) for k in rng.sample(list(CHOICES), 5)}
        )
        first, second = build(rng, steps), build(rng, changed)
        verdicts.append(bool(structural_equal(first, second)))
        assert (text(first) == text(second)) == verdicts[-1], text(first) + text(second)
    assert 10 < sum(verdicts) < 110
