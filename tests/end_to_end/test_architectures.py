"""Small transformers models train without a refusal, and agree with stock."""

import pytest
import torch
import transformers

import samebits

pytestmark = pytest.mark.usefixtures("on")

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
}
DECODERS = {
    "mixtral": {"num_local_experts": 4},
    "mamba": {"state_size": 4},
    "gemma2": {"head_dim": 8, "sliding_window": 4},
}


@pytest.fixture(params=DECODERS)
def model(request, on):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(request.param, **SIZES, **DECODERS[request.param])
    return transformers.AutoModelForCausalLM.from_config(config)


def gradient(model, ids):
    loss = model(ids, labels=ids, use_cache=False).loss
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def test_gradients_are_near_stock_and_ignore_checkpointing(model):
    ids = torch.randint(3, 96, (2, 9))
    ours = gradient(model.train(), ids)
    with samebits.stock():
        assert (gradient(model, ids) - ours).norm() < 1e-4 * ours.norm()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert samebits.fingerprint(gradient(model, ids)) == samebits.fingerprint(ours)


def test_logits_ignore_the_batch(model):
    ids = torch.randint(3, 96, (3, 9))
    with torch.no_grad():
        alone, batched = model.eval()(ids[:1]).logits, model(ids).logits
    assert samebits.fingerprint(alone) == samebits.fingerprint(batched[:1])
