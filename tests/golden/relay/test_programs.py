"""Relay programs built by hand, against numpy."""

import numpy as np
import pytest
import tvm

relay = pytest.importorskip("tvm.relay")


def doubling_loop():
    """x * 2**n, by a function that calls itself."""
    x, n = relay.var("x", shape=(3,)), relay.var("n", shape=(), dtype="int32")
    value, left = relay.var("value", shape=(3,)), relay.var("left", shape=(), dtype="int32")
    loop = relay.var("loop")
    again = loop(value + value, left - relay.const(1))
    body = relay.If(relay.greater(left, relay.const(0)), again, value)
    return relay.Function([x, n], relay.Let(loop, relay.Function([value, left], body), loop(x, n)))


def test_recursive_loop(tvmir):
    x = tvmir.portable(3)
    tvmir.check(doubling_loop(), x, 4, more_inputs=[(x, 0)], reference=lambda x, n: x * 2**n)


@pytest.fixture
def target_with_add():
    tvm.ir.register_op_attr("add", "target.adder", lambda call: True)
    yield "adder"
    tvm.ir.Op.get("add").reset_attr("target.adder")


@pytest.mark.parametrize("non_call_ops", [True, False])
def test_annotate_target_in_a_loop(tvmir, target_with_add, non_call_ops):
    annotate = relay.transform.AnnotateTarget(target_with_add, include_non_call_ops=non_call_ops)
    result = tvmir.check_pass(doubling_loop(), annotate, unverified="annotations cannot be built")
    assert 'compiler="adder"' in result.ir


def test_zeros_like_any_shape(tvmir):
    zeros = relay.zeros_like(relay.var("x", shape=(relay.Any(), 2)))
    first, *others = (tvmir.portable(rows, 2) for rows in (3, 1, 8))
    tvmir.check(zeros, first, more_inputs=[(x,) for x in others], reference=np.zeros_like)


STEPS, FEATURES, HIDDEN, CLASSES = 2, 3, 4, 5


def lstm_layer():
    xs = relay.var("xs", shape=(STEPS, FEATURES))
    weight = relay.var("weight", shape=(4 * HIDDEN, FEATURES + HIDDEN))
    hidden = cell = relay.zeros((1, HIDDEN), "float32")
    for x in relay.split(xs, STEPS):
        gates = relay.nn.dense(relay.concatenate([x, hidden], axis=1), weight)
        write, keep, candidate, show = relay.split(gates, 4, axis=1)
        cell = relay.sigmoid(keep) * cell + relay.sigmoid(write) * relay.tanh(candidate)
        hidden = relay.sigmoid(show) * relay.tanh(cell)
    return relay.Function([xs, weight], hidden)


def linear_layer():
    x, weight = relay.var("x", shape=(1, HIDDEN)), relay.var("weight", shape=(CLASSES, HIDDEN))
    bias = relay.var("bias", shape=(CLASSES,))
    return relay.Function([x, weight, bias], relay.nn.dense(x, weight) + bias)


def classify_in_numpy(xs, gate_weight, weight, bias):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    hidden = cell = np.zeros(HIDDEN, "float32")
    for x in xs:
        write, keep, candidate, show = np.split(gate_weight @ np.concatenate([x, hidden]), 4)
        cell = sigmoid(keep) * cell + sigmoid(write) * np.tanh(candidate)
        hidden = sigmoid(show) * np.tanh(cell)
    return (weight @ hidden + bias)[None]


def test_three_functions(tvmir):
    lstm, linear = relay.GlobalVar("lstm"), relay.GlobalVar("linear")
    # Relay must know what a function returns before it can type a call to it.
    module = relay.transform.InferType()(tvm.IRModule({lstm: lstm_layer(), linear: linear_layer()}))
    types = [var.type_annotation for var in (*module[lstm].params, *module[linear].params[1:])]
    inputs = list(map(relay.var, ["xs", "gate_weight", "weight", "bias"], types))
    module["main"] = relay.Function(inputs, linear(lstm(*inputs[:2]), *inputs[2:]))
    tvmir.check(module, reference=classify_in_numpy)


def test_guarded_exp(tvmir):
    """exp up to a bound, and its tangent from there on."""
    x, bound = relay.var("x", shape=(5,)), relay.const(2.0)
    tangent = relay.exp(bound) * (x - bound + relay.const(1.0))
    guarded = relay.where(relay.greater(x, bound), tangent, relay.exp(relay.minimum(x, bound)))

    def in_numpy(x):
        return np.exp(np.minimum(x, 2)) * (1 + np.maximum(x - 2, 0))

    tvmir.check(guarded, np.array([-3, 1.5, 2, 2.5, 1000], "float32"), reference=in_numpy)
