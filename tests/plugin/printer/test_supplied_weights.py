"""An importer may return weights beside its module, and the text shows what it made of them."""

import numpy as np
import pytest
import tvm
from building import module_of, tensor

from pytest_tvmir.ir.programs.modules import program_for
from pytest_tvmir.printer import normal_form

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)


def relax_pair(value):
    module = module_of(lambda _, x, w: tvm.relax.op.add(x, w), value.shape, value.shape)
    return module, {"main": [tensor(value)]}


def relay_pair(value):
    relay = pytest.importorskip("tvm.relay")
    x, w = (relay.var(name, shape=value.shape) for name in "xw")
    return tvm.IRModule.from_expr(relay.Function([x, w], x + w)), {"w": value}


def printed(pair, weights):
    program = program_for(pair, 1)
    return normal_form(program.module, weights, supplied=program.supplied_weights()).text


@pytest.mark.parametrize("pair", [relax_pair, relay_pair])
def test_a_reshape_in_place_of_a_transpose_shows(pair):
    weights = {"fc": WEIGHT}
    assert printed(pair(WEIGHT), weights).endswith('=weight("fc", f32[2, 3]))\n')
    transposed, reshaped = pair(WEIGHT.T.copy()), pair(WEIGHT.reshape(3, 2))
    assert printed(transposed, weights) != printed(reshaped, weights)


def test_the_weights_of_hand_built_ir_are_left_out():
    assert "supplied(" not in printed(relax_pair(WEIGHT), {})
