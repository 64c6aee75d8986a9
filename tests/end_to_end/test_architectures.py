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


def test_each_prompt_samples_the_tokens_of_its_seed():
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **SIZES, eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    prompts, seeds = torch.randint(3, 96, (4, 5)).triu(), [7, 8, 9, 10]  # padded on the left

    def sampled(ids):
        options = {"do_sample": True, "top_p": 0.9, "max_new_tokens": 5}
        return model.generate(ids, attention_mask=ids != 0, **options)[:, -5:].tolist()

    alone = []
    for i, seed in enumerate(seeds):
        torch.manual_seed(seed)
        alone += sampled(prompts[i : i + 1, i:])
    for order in ([0, 1, 2, 3], [2, 0, 3, 1]):
        with samebits.per_sample(seeds[i] for i in order):
            assert sampled(prompts[order]) == [alone[i] for i in order]
