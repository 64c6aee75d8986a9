"""Pretrained models give sensible outputs, and a sample's bits are the same alone and in a batch.

These download about 1 GB, so only `make test-models` runs them.
"""

import math

import pytest
import torch
import transformers
from sklearn.datasets import load_sample_image

import samebits

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("on", "no_grad")]
both_dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def assert_same(alone, batched):
    assert alone.isfinite().all()
    assert samebits.fingerprint(alone) == samebits.fingerprint(batched)


def assert_near_stock(logits, model, **inputs):
    """Compares with PyTorch's own kernels in float32, on the same weights."""
    tolerance = 0.03 if logits.dtype is torch.bfloat16 else 1e-4
    with samebits.stock():
        inputs = {k: x.float() if x.is_floating_point() else x for k, x in inputs.items()}
        expected = model.float()(**inputs).logits
        assert (logits - expected).norm() < tolerance * expected.norm()


def photograph(name):
    pixels = torch.tensor(load_sample_image(name)).permute(2, 0, 1)[None, ..., 106:533] / 255
    pixels = torch.nn.functional.interpolate(pixels, 224, mode="bilinear", antialias=True)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (pixels - mean) / deviation


def test_resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "microsoft/resnet-50", dtype=torch.bfloat16
    )
    batch = torch.cat([photograph("china.jpg"), photograph("flower.jpg")]).bfloat16()
    alone = model(batch[1:]).logits
    assert_same(alone, model(batch).logits[1:])
    assert_same(alone, model(batch.to(memory_format=torch.channels_last)).logits[1:])
    assert "daisy" in [model.config.id2label[i] for i in alone[0].topk(3).indices.tolist()]
    assert_near_stock(alone, model, pixel_values=batch[1:])


@both_dtypes
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_bert(dtype, attention):
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(
        name, dtype=dtype, attn_implementation=attention
    )
    texts = ["The capital of France is [MASK].", "A much longer text pads the first one. " * 3]
    inputs = tokenizer(texts[:1], return_tensors="pt")
    alone = model(**inputs).logits
    batched = model(**tokenizer(texts, return_tensors="pt", padding=True)).logits
    assert_same(alone, batched[:1, : alone.shape[1]])
    assert tokenizer.decode(alone[inputs.input_ids == tokenizer.mask_token_id].argmax()) == "paris"
    assert_near_stock(alone, model, **inputs)


@both_dtypes
def test_whisper(dtype):
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=dtype)
    torch.manual_seed(0)
    time = torch.arange(32000) / 16000
    sounds = [(2 * math.pi * (220 + 400 * time) * time).sin().numpy(), torch.randn(50000).numpy()]

    def features(waves):
        return processor(waves, sampling_rate=16000, return_tensors="pt").input_features.to(dtype)

    ids = processor.tokenizer([" A rising tone, and nothing else."], return_tensors="pt").input_ids
    inputs = {"input_features": features(sounds[:1]), "decoder_input_ids": ids}
    alone = model(**inputs).logits
    assert_same(alone, model(features(sounds), decoder_input_ids=ids.repeat(2, 1)).logits[:1])
    assert_near_stock(alone, model, **inputs)


def test_language_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    prompt = "The capital of France is Paris, and the capital of Italy is"

    def generate(texts):
        inputs = tokenizer(texts, return_tensors="pt", padding=True)
        return model.generate(
            **inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
        )

    alone, batched = generate([prompt]), generate([prompt, "A longer text pads the first. " * 4])
    logits = torch.stack(alone.logits, 1)
    assert_same(logits, torch.stack(batched.logits, 1)[:1])
    assert_same(logits, model(alone.sequences[:, :-1]).logits[:, -4:].float())
    assert tokenizer.decode(alone.sequences[0]).startswith(f"{prompt} Rome")
