"""What the ranks do with transformers' tensor-parallel plans, forked from one process."""

import multiprocessing
import pickle
import traceback
from pathlib import Path

import torch
import transformers as hf
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

import samebits
from support.processes.ranks import TIMEOUT, launch

_SIZES = {
    "vocab_size": 36,
    "hidden_size": 48,
    "intermediate_size": 60,
    "num_hidden_layers": 1,
    "num_attention_heads": 12,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_LATENT = {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 4, "kv_lora_rank": 8}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**_SIZES, attention_bias=True, mlp_bias=True),
    "llama-bfloat16": lambda: hf.LlamaConfig(**_SIZES, dtype="bfloat16", tie_word_embeddings=True),
    "qwen3": lambda: hf.Qwen3Config(
        **_SIZES | {"num_attention_heads": 24}, num_key_value_heads=12, head_dim=4
    ),
    "phi3": lambda: hf.Phi3Config(**_SIZES),
    "latent-attention": lambda: hf.DeepseekV2Config(
        **_SIZES, **_LATENT, q_lora_rank=8, first_k_dense_replace=1
    ),
    "experts": lambda: hf.MixtralConfig(
        **_SIZES, num_key_value_heads=12, num_local_experts=12, num_experts_per_tok=4
    ),
}
CONFIGS["split-experts"] = CONFIGS["experts"]


def _whole(x):
    return x.full_tensor() if isinstance(x, DTensor) else x


def _results(path, size):
    config = DistributedConfig(tp_size=size, ep_size=size if path.name == "split-experts" else 1)
    split = {"distributed_config": config} if size > 1 else {}
    model = hf.AutoModelForCausalLM.from_pretrained(path, **split)
    assert any(isinstance(x, DTensor) for x in model.parameters()) == (size > 1)
    ids = torch.randint(3, 36, (2, 5), generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        logits = model(ids).logits
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    decoded = model.generate(ids, **options).logits
    for row in ids:  # gradients accumulate
        model.train()(row[None], labels=row[None]).loss.backward()
    gradients = {name: _whole(x.grad) for name, x in model.named_parameters()}
    found = {"logits": logits, "decoded": decoded} | gradients
    return {name: samebits.fingerprint(x) for name, x in found.items()}


def _rank(rank, size, folder, names):
    found = {}
    for name in names:
        try:
            found[name] = _results(folder / name, size)
        except Exception:
            found[name] = traceback.format_exc()
    return found


def main(folder, sizes, names):
    folder, context = Path(folder), multiprocessing.get_context("fork")
    hf.logging.disable_progress_bar()
    with samebits.enabled():
        for name in names:
            torch.manual_seed(0)
            model = hf.AutoModelForCausalLM.from_config(CONFIGS[name]())
            for x in model.parameters():
                torch.nn.init.normal_(x, std=0.3)  # the biases too
            model.save_pretrained(folder / name)
    options = {"timeout": 3 * TIMEOUT, "context": context}
    found = {size: launch(_rank, size, folder, names, **options) for size in sizes}
    with samebits.enabled():
        found[1] = [_rank(0, 1, folder, names)]
    (folder / "found").write_bytes(pickle.dumps(found))
