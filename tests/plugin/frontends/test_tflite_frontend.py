"""TFLite models: the forms that they come in, their inputs, and what is wrong with bad ones."""

import re
import sys

import numpy as np
import pytest
from tflite_models import Model, conv, dense, tflite, unary

from pytest_tvmir import ConversionError, SourceError

x = np.arange(12, dtype="float32").reshape(3, 4) / 4 - 1


def difference(shape=(3, 4)):
    m = Model()
    a, b = m.input("serve_a:0", shape), m.input("serve_b:0", shape)
    m.signature(b=b, a=a)
    return m.done(m.op("SUB", a, b, options="Sub"))


def test_a_path_its_bytes_and_a_parsed_model_give_the_same(check, tmp_path):
    content, path = unary("TANH"), tmp_path / "model.tflite"
    path.write_bytes(content)
    models = path, str(path), bytearray(content), tflite.Model.GetRootAsModel(content, 0)
    assert {check(model, x).ir for model in models} == {check(content, x).ir}


def test_a_concrete_function(check):
    tf = pytest.importorskip("tensorflow")
    function = tf.function(lambda b, a: (b - a, a * 2))
    concrete = function.get_concrete_function(*[tf.TensorSpec(x.shape)] * 2)
    assert check(concrete, tf.constant(x), kwargs={"a": x * 3}).outputs[0] == pytest.approx(-2 * x)
    with pytest.raises(SourceError, match="get_concrete_function"):
        check(function, x, x)


def test_inputs_by_position_by_tensor_name_or_by_signature_name(check):
    model = difference()
    for args, kwargs in [((x * 3,), {"serve_b:0": x}), ((), {"b": x, "a": x * 3})]:
        assert (check(model, *args, kwargs=kwargs).outputs[0] == 2 * x).all()
    with pytest.raises(SourceError, match="no input 'c'; there are: b, a, serve_a:0"):
        check(model, x, kwargs={"c": x})
    with pytest.raises(SourceError, match=r"is float64 \(3, 4\), but must be a tensor of float32"):
        check(model, x, x.astype("float64"))
    with pytest.raises(SourceError, match=r"must be a tensor of float32 of sizes \[3, 4\]"):
        check(model, x[:2], x[:2])


def test_open_sizes_are_those_of_the_inputs_or_of_the_options(check):
    model, shapes = difference((-1, 4)), {"serve_a:0": (2, 4), "serve_b:0": (2, 4)}
    assert "f32[3, 4]" in check(model, x, -x).ir
    assert check(model, options={"shape_dict": shapes}).outputs[0].shape == (2, 4)
    with pytest.raises(SourceError, match=r"of sizes \[3, 4\]"):
        check(model, x, -x, more_inputs=[(x[:1], x[1:2])])
    with pytest.raises(ValueError, match="shape_dict has no input 'a'"):
        check(model, options={"shape_dict": {"a": (2, 4)}})


def test_complex_values_are_pairs(check):
    m, z = Model(), np.array([3 + 4j, -1j], "complex64")
    given = m.input("z", (2,), "complex64")
    model = m.done(m.op("IMAG", given), given)
    imaginary, pairs = check(model, z).outputs
    assert (imaginary.tolist(), pairs.tolist()) == ([4, -1], [[3, 4], [0, -1]])
    assert check.passes(model, pairs)
    assert check.passes(model, z, reference=lambda z: (z.imag, z))


def test_made_inputs_cover_a_quantized_range(check):
    m = Model()
    given = m.input("x", (64,), "uint8", (0.1, 128))
    real = check(m.done(m.op("DEQUANTIZE", given))).outputs[0]
    assert real.min() < -10 < 10 < real.max()


def test_a_damaged_file_is_the_tests_fault(check, tmp_path):
    m = Model()
    content = m.done(dense(m, m.input("x", (3, 4)), m.weight("w", (2, 4))))
    for length in range(8, len(content) - 8, 37):
        with pytest.raises(SourceError, match=f"\\({length} bytes\\) is corrupt or cut off"):
            check(content[:length], unverified="it is not to run")
    m.tables.buffers[1].data = m.tables.buffers[1].data[:8]
    for model, cause in [
        (b"", "it is empty"),
        (b"<html>Not found</html>", "lacks the identifier TFL3"),
        (tmp_path / "none.tflite", "there is no model file"),
        (m.pack(2), "tensor 1 has 8 bytes of data, and needs 32"),
        (m.pack(9), "there is no tensor 9"),
    ]:
        with pytest.raises(SourceError, match=cause):
            check(model)


def test_a_custom_op_that_litert_lacks(check):
    m = Model()
    model = m.pack(m.op("MyOwnOp", m.input("x", (3, 4)), shape=(3, 4)))
    with pytest.raises(SourceError, match="unresolved custom op: MyOwnOp"):
        check(model)
    with pytest.raises(ConversionError, match=r"first wrong op: MyOwnOp.*has no converter"):
        check(model, x, reference=x)


def test_an_interpreter_that_dies_takes_only_its_child_along(check):
    m = Model()
    a, b = (m.input(name, (2,), "int8", (scale, 0)) for name, scale in [("a", 1.0), ("b", 1.0)])
    model = m.pack(m.op("ADD", a, b, options="Add", dtype="int8", q=(1e-12, 0), shape=(2,)))
    with pytest.raises(SourceError, match="the interpreter died of SIGABRT"):
        check(model)


def test_no_further_input_keeps_a_loop_going_for_ever(check):
    m = Model()
    test, body = Model(m), Model(m)
    differs = test.op("NOT_EQUAL", test.input("n", (), "int32"), test.constant(0), dtype="bool")
    less = body.op("SUB", body.input("n", (), "int32"), body.constant(2), dtype="int32")
    graphs = {"condSubgraphIndex": test.body(differs), "bodySubgraphIndex": body.body(less)}
    loop = m.op("WHILE", m.input("n", (), "int32"), options="While", dtype="int32", **graphs)
    assert check.passes(m.pack(loop), 4, tvm_timeout=20)


def test_names_that_weights_share_or_lack(check):
    m = Model()
    y = m.input("x", (4,))
    for name in ("w", "w", None):
        y = m.op("MUL", y, m.weight(name, (4,)), options="Mul")
    assert set(re.findall(r'weight\("(.*?)"', check(m.done(y)).ir)) == {"w", "w#1"}


def test_a_kernel_that_is_reshaped_in_place_of_transposed_prints_otherwise(check, monkeypatch):
    from tvm.relax.frontend.tflite.tflite_frontend import ExprTable

    m = Model()
    operands = m.input("x", (1, 5, 5, 2)), m.weight("w", (3, 3, 3, 2)), m.weight("b", (3,))
    model, new_const = m.done(conv(m, *operands)), ExprTable.new_const
    right = check(model).ir
    assert 'weight("w.transpose(1, 2, 3, 0)", f32[3, 3, 2, 3])' in right

    def reshaping(table, value, *arguments, **keywords):
        if value.ndim == 4:
            value = value.transpose(3, 0, 1, 2).reshape(value.shape)
        return new_const(table, value, *arguments, **keywords)

    monkeypatch.setattr(ExprTable, "new_const", reshaping)
    assert check(model, unverified="planted").ir == right.replace(".transpose(1, 2, 3, 0)", "")


def test_without_the_extra_the_error_says_what_to_install(check, monkeypatch):
    model = unary("ABS")
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(ValueError, match=r"needs ai_edge_litert: install the extra \[tflite\]"):
        check(model)
