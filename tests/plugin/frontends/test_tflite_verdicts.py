"""What a TFLite model may get wrong, and what is said when it gets more wrong."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tflite_models import BOXES, SCORES, VALID, Model, dense, nms, pool, unary
from tvm import relax
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter

from pytest_tvmir import ConversionError, NumericsError, SourceError, WeakCheckWarning


def plant(monkeypatch, converter, change):
    """Make a converter give `change(what it gave)`."""
    original = getattr(OperatorConverter, converter)

    def planted(self, *args, **kwargs):
        return change(self.bb.normalize(original(self, *args, **kwargs)))

    monkeypatch.setattr(OperatorConverter, converter, planted)


def plus(number, dtype):
    return lambda result: relax.op.add(result, relax.const(number, dtype))


def run(repro):
    exec(repro, {})


def quantized_tanh(floats_outside):
    m = Model()
    x = m.input("x", (3, 4), "int8", (1 / 256, 0))
    y = m.op("TANH", x, dtype="int8", q=(1 / 128, 0))
    return m.done(m.op("DEQUANTIZE", y) if floats_outside else y)


def test_a_wrong_op_is_named_and_its_repro_fails_until_it_is_mended(check, monkeypatch):
    m = Model()
    y = dense(m, m.input("x", (-1, 4)), m.weight("w", (3, 4)))
    model = m.done(m.op("ABS", m.op("TANH", y)), y)
    with monkeypatch.context() as patch:
        plant(patch, "convert_tanh", relax.op.sin)
        with pytest.raises(NumericsError, match=r"first wrong op: TANH, from op 1.* by planted"):
            check(model, np.eye(4, dtype="float32"))
        assert "FULLY_CONNECTED" not in check.repro
        with pytest.raises(AssertionError):
            run(check.repro)
    run(check.repro)


def test_every_wrong_op_is_listed(check, monkeypatch):
    m = Model()
    model = m.done(m.op("EXP", m.op("ABS", m.op("LOGISTIC", m.op("TANH", m.input("x", (4,)))))))
    plant(monkeypatch, "convert_tanh", relax.op.sin)
    plant(monkeypatch, "convert_logistic", relax.op.sin)
    ops = check.failure(model).wrong_ops
    assert [op["op"].partition(",")[0] for op in ops] == ["TANH", "LOGISTIC"]
    with pytest.raises(AssertionError):
        run(Path(ops[1]["repro"]).read_text())


def test_a_converter_that_raises(check, monkeypatch):
    m = Model()
    model = m.done(m.op("ABS", m.op("TANH", m.input("x", (4,)))))
    plant(monkeypatch, "convert_tanh", lambda result: 1 / 0)
    with pytest.raises(ConversionError, match="first wrong op: TANH"):
        check(model)
    with pytest.raises(ConversionError, match="first wrong op: TANH"):
        check(model, unverified="it is not to run")
    with pytest.raises(ZeroDivisionError):
        run(check.repro)


@pytest.mark.parametrize("floats_outside", [False, True])
@pytest.mark.slow
def test_a_quantized_output_may_be_off_by_one_step_and_no_more(check, monkeypatch, floats_outside):
    model, x = quantized_tanh(floats_outside), np.arange(0, 24, 2, "int8").reshape(3, 4)
    both_ways = plus([1, -1, 1, -1], "int8")
    plant(monkeypatch, "convert_tanh", both_ways)
    assert check.passes(model, x, tvm_probe="edges")
    with pytest.raises(NumericsError, match="12 of 12 values differ"):
        check(model, x, atol=0)
    plant(monkeypatch, "convert_tanh", both_ways)
    with pytest.raises(NumericsError, match=r"(?s)first wrong op: TANH.*it may differ by 1"):
        check(model, x)
    with pytest.raises(AssertionError):
        run(check.repro)
    assert check.passes(model, x, atol=1 / 128 if floats_outside else 2)


@pytest.mark.parametrize("floats_outside", [False, True])
def test_steps_that_all_go_one_way_are_not_rounding(check, monkeypatch, floats_outside):
    model, x = quantized_tanh(floats_outside), np.arange(0, 24, 2, "int8").reshape(3, 4)
    plant(monkeypatch, "convert_tanh", plus(1, "int8"))
    with pytest.raises(NumericsError, match=r"(?s)they go one way.*first wrong op: TANH"):
        check(model, x)
    assert check.passes(model, x, atol=1 / 128 if floats_outside else 1)


def test_tvms_average_pool_cuts_off_where_litert_rounds(check):
    m = Model()
    x = m.input("x", (1, 9, 9, 8), "int8", (0.1, 0))
    y = pool(m, "AVERAGE_POOL_2D", x, size=3, padding=VALID, dtype="int8", q=(0.1, 0))
    with pytest.raises(NumericsError, match=r"(?s)they go one way.*wrong op: AVERAGE_POOL_2D"):
        check(m.done(y))


def test_another_rule_for_ties_is_rounding(check):
    m = Model()
    a, b = (m.input(name, (256,), "uint8", (0.5, 0)) for name in "ab")
    assert check.passes(m.done(m.op("ADD", a, b, options="Add", dtype="uint8", q=(1.0, 0))))


def test_an_output_that_barely_varies_is_moved_or_warned_of(check, monkeypatch):
    def softmax(scale):
        m = Model()
        x = m.input("x", (1, 2000), "int8", (scale, 0))
        return m.done(
            m.op("SOFTMAX", x, options="Softmax", beta=1.0, dtype="int8", q=(2**-8, -128))
        )

    with pytest.warns(WeakCheckWarning, match="a constant would pass"):
        check(softmax(0.001))
    plant(monkeypatch, "convert_softmax", lambda y: relax.op.clip(y, -128, -126))
    with pytest.raises(NumericsError, match="for a generated input"):
        check(softmax(0.02))


def test_an_integer_that_is_not_quantized_is_exact(check, monkeypatch):
    m = Model()
    model = m.done(m.op("CAST", m.input("x", (4,)), dtype="int8"))
    plant(monkeypatch, "convert_cast", plus(1, "int8"))
    with pytest.raises(NumericsError, match="must match exactly"):
        check(model, atol=2)


def test_dequantizing_an_input_rounds_nothing_so_it_gets_no_step(check, monkeypatch):
    m = Model()
    model = m.done(m.op("DEQUANTIZE", m.input("x", (4,), "int8", (0.5, 0))))
    plant(monkeypatch, "convert_dequantize", plus(0.5, "float32"))
    with pytest.raises(NumericsError, match="first wrong op: DEQUANTIZE"):
        check(model)


def test_tvm_is_not_blamed_where_literts_integer_kernel_is_the_rough_one(check):
    m = Model()
    x = m.input("x", (4, 64), "int16", (1 / 2048, 0))
    model = m.done(m.op("SOFTMAX", x, options="Softmax", beta=1.0, dtype="int16", q=(2**-15, 0)))
    with pytest.raises(NumericsError, match=r"this is drift.*passes with atol=") as raised:
        check(model)
    assert "Fix TVM" not in str(raised.value)


def test_nor_where_litert_is_known_to_be_wrong(check):
    m = Model()
    x = m.input("x", (4, 1))
    model = m.done(m.op("RFFT2D", x, m.constant([4, 1]), dtype="complex64"))
    with pytest.raises(SourceError, match="RFFT2D is wrong for a width of 1"):
        check(model)
    assert check.passes(model, reference=lambda x: np.fft.rfft2(x).astype("complex64"))


def test_only_what_comes_from_past_the_valid_count_is_not_judged(check, monkeypatch):
    def model():
        m = Model()
        _, (indices, count) = nms(m)
        return m.done(m.op("CAST", indices, shape=(5,)), count)

    assert check(model(), BOXES, SCORES).outputs[0].tolist() == [1, 2, 5, -1, -1]
    plant(monkeypatch, "convert_nms_v4", lambda r: relax.Tuple([r[0] * r[0], r[1]]))
    with pytest.raises(NumericsError, match=r"(?s)2 of 5 values differ.*op: NON_MAX_SUPPRESSION"):
        check(model(), BOXES, SCORES)
    assert "repro" in check.record.message


def test_random_values_are_not_judged_and_the_outputs_beside_them_are(check, monkeypatch):
    m = Model()
    x = m.input("x", (3,))
    noise = m.op("RANDOM_UNIFORM", m.constant([3]), options="Random", seed=1, seed2=2)
    noisy, plain = m.op("ADD", x, noise, options="Add"), m.op("TANH", x)
    assert check.passes(m.done(noisy, plain))
    with pytest.warns(WeakCheckWarning, match="only shapes and dtypes were compared"):
        check(m.done(noisy))
    plant(monkeypatch, "convert_tanh", relax.op.sin)
    with pytest.raises(NumericsError, match=r"(?s)output 1 .*first wrong op: TANH"):
        check(m.done(noisy, plain))


@pytest.mark.slow
def test_the_audit_watches_the_importer(project):
    project.write("tanh.tflite", unary("TANH"))
    project.test("""
        import pathlib, tflite
        from tvm.relax.frontend.tflite import from_tflite, tflite_frontend
        model = tflite.Model.GetRootAsModel(pathlib.Path("tanh.tflite").read_bytes(), 0)
        class Wrong(tflite_frontend.OperatorConverter):
            convert_tanh = tflite_frontend.OperatorConverter.convert_logistic
        def test_right(): from_tflite(model, {"x": (2, 5)})
        def test_wrong(): from_tflite(model, op_converter=Wrong)
    """)
    run = project.run("--tvm-audit")
    run.expect("1 verified, 1 wrong", "converted by convert_logistic", passed=1, failed=1)


@pytest.mark.slow
def test_the_overlay_covers_the_importer(project):
    folder = "checkout/python/tvm/relax/frontend"
    installed = Path(relax.frontend.__file__).parent
    shutil.copytree(installed, project.path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    source = project.read(name := f"{folder}/tflite/tflite_frontend.py")
    project.write(name, source.replace("self.convert_tanh,", "self.convert_logistic,").encode())
    project.write("tanh.tflite", unary("TANH"))
    project.test("def test_a(tvmir): tvmir.check('tanh.tflite')")
    run = project.bless("--tvm-overlay=checkout", "test_a.py")
    run.expect(f"converted by convert_logistic ({name}:", failed=1)
