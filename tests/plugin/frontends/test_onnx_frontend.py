import numpy as np
import onnx
import pytest
from checks import onnx_model

from pytest_tvmir import NumericsError, SourceError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tvm.relax.frontend.onnx.onnx_frontend")
x = np.arange(4, dtype="float32")
AFFINE = """(float[n] "in.0", float[n] b) => (float[n] y) <float[1] gain = {2.5}> {
    scaled = Mul("in.0", gain)
    y = Sub(scaled, b)
}"""


def test_inputs_by_position_by_name_or_made(check):
    model = onnx_model(AFFINE)
    before = model.SerializeToString()
    assert check(model, x, x + 1).outputs[0].tolist() == [-1, 0.5, 2, 3.5]
    assert check(model, kwargs={"b": x + 1, "in.0": x}).outputs[0].tolist() == [-1, 0.5, 2, 3.5]
    assert 'weight("gain", f32[1])' in check(model).ir
    assert check.passes(model, options={"keep_params_in_input": True})
    assert model.SerializeToString() == before
    with pytest.raises(SourceError, match=r"takes 2 \(in.0, b\) and got 1 positional, c="):
        check(model, x, kwargs={"c": x})


def test_a_file_with_external_data(check, tmp_path):
    model = onnx_model("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(x + 0.5, "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert 'weight("w", f32[4])' in check(path, x).ir
    (tmp_path / "weights").unlink()
    with pytest.raises(SourceError, match=r"(?s)cannot read.*weights"):
        check(str(path), x)


@pytest.mark.parametrize("content", [b"", b"\xff not a model", b"\x08\x08"])
def test_a_corrupt_file_quotes_the_checker(check, tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(SourceError, match=r"onnx's checker: \w"):
        check(tmp_path / "model.onnx")


def test_a_model_that_no_reference_can_run(check):
    with pytest.raises(
        SourceError, match=r"(?s)no reference.*checker rejects it: No Op registered"
    ):
        check(onnx_model("(float[4] x) => (float[4] y) { y = Nonesuch(x) }"))


def test_the_evaluator_stands_in_where_onnxruntime_lacks_the_op(check):
    model = onnx_model("(double[4] x) => (double[4] y) { y = Asinh(x) }")
    assert check.passes(model)
    assert check.passes(onnx_model("(bfloat16[4] x) => (bfloat16[4] y) { y = Add(x, x) }"))


def test_a_model_that_only_the_checker_rejects(check):
    model = onnx_model("(float[4] x) => (float[4] y) { y = Identity(x) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert check.passes(model, x)
    with pytest.raises(SourceError, match="cannot make the input x"):
        check(model)


def test_a_real_bug(check):
    model = onnx_model("(float[1] x) => (float[1] y) { y = Sign(x) }")
    with pytest.raises(NumericsError, match=r"differs from onnxruntime \(onnx frontend\)"):
        check(model, np.array([np.nan], "float32"))


def test_a_packed_dtype_is_not_tvms_fault(check):
    model = onnx_model("(float[4] x) => (int4[4] y) { y = Cast <to = 22> (x) }")
    model.opset_import[0].version, model.ir_version = 21, 10
    with pytest.raises(SourceError, match="int4 cannot be passed or compared"):
        check(model, x)


def test_an_ir_version_that_onnxruntime_does_not_know(check):
    model = onnx_model("(float[1, 2, 3] x) => (float[1, 2, 1] y) { y = GlobalMaxPool(x) }")
    model.ir_version = 99
    assert check.passes(model)


def test_a_mismatch_against_the_fallback_says_that_it_is_one(check):
    model = onnx_model("(double[1] x) => (double[1] y) { a = Asinh(x) y = Sign(a) }")
    with pytest.raises(NumericsError, match=r"(?s)evaluator is a fallback.*Either side") as raised:
        check(model, np.array([np.nan]))
    assert "Fix TVM" not in str(raised.value)
