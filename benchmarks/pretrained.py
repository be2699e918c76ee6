"""Pretrained models: time and peak memory against plain TVM calls. Download them first."""

import tempfile
from pathlib import Path

from measuring import finish, report, run_pytest

GOLDEN = Path(__file__).parents[1] / "tests/golden/test_pretrained.py"
# The golden tests themselves, with a fixture of the same name that makes the plain calls.
PLAIN = """
import pytest, torch, plain_tvm
class Plain:
    portable = staticmethod(torch.randn)
    def check(self, model, *inputs, kwargs=None, options=None):
        if not isinstance(model, str):
            return plain_tvm.check(model, *inputs, kwargs=kwargs)
        import onnx, onnxruntime
        from tvm.relax.frontend.onnx import from_onnx
        feeds = {name: tensor.numpy() for name, tensor in kwargs.items()}
        expected = onnxruntime.InferenceSession(model).run(None, feeds)
        plain_tvm.run_and_compare(from_onnx(onnx.load(model), **options), feeds.values(), expected)
@pytest.fixture
def tvmir():
    return Plain()
"""

with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    (folder / "test_models.py").write_text(GOLDEN.read_text())
    (folder / "plain_fixture.py").write_text(PLAIN)
    for name in ("minilm", "minilm_from_onnx", "resnet50"):
        test = f"test_models.py::test_{name}"
        plugin = run_pytest(folder, test, "--snapshot-update")
        plain = run_pytest(folder, test, "-p", "no:tvmir", "-p", "plain_fixture")
        print(f"{name} by plain calls: {plain.seconds:.1f} s, {plain.megabytes:.0f} MB")
        report(f"{name}, time", plugin.seconds / plain.seconds, 1.3)
        report(f"{name}, peak memory", plugin.megabytes / plain.megabytes, 1.3)
finish()
