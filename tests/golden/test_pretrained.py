"""Pretrained models, loaded by name from huggingface.co. Run them with `-m pretrained`."""

import pytest
import torch

pytestmark = [pytest.mark.pretrained, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

# Any token ids will do; the last is padding.
TOKENS = torch.tensor([[101, 20057, 12326, 2015, 2265, 2054, 102, 0]])
SENTENCE = {
    "input_ids": TOKENS,
    "attention_mask": (TOKENS != 0).long(),
    "token_type_ids": torch.zeros_like(TOKENS),
}


def test_minilm(tvmir):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tvmir.check(model.eval(), kwargs=SENTENCE)


def test_minilm_from_onnx(tvmir):
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shapes = {name: list(TOKENS.shape) for name in SENTENCE}
    tvmir.check(path, kwargs=SENTENCE, options={"shape_dict": shapes})


def test_resnet50(tvmir):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    tvmir.check(model.eval(), tvmir.portable(1, 3, 224, 224))
