"""A sampler's log-probabilities equal the trainer's, so the importance ratios are exactly 1.

The sampler decodes a left-padded batch from its cache. The trainer takes other batches, with other
padding, in one pass with gradients, and gives no position ids. The fingerprint on the last line is
the same on every machine. Pass --stock to see PyTorch alone.
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

PROMPTS = [
    "Two and two make",
    "In the middle of the night, the lighthouse keeper climbed the stairs and",
    "The best way to learn a language is",
    "Once",
]
TEMPERATURE = 0.7


def count_positions(backbone, args, kwargs):
    """Counts from each row's first real token, as `generate` does, where the caller has not."""
    mask = kwargs.get("attention_mask")
    if kwargs.get("position_ids") is None and mask is not None:
        kwargs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    return args, kwargs


def log_probabilities(logits, tokens):
    """Both sides use this one formula: another spelling would round otherwise."""
    return (logits.float() / TEMPERATURE).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


def sample(model, tokenizer, length):
    batch = tokenizer(PROMPTS, return_tensors="pt", padding=True, padding_side="left")
    output = model.eval().generate(
        **batch,
        do_sample=True,
        temperature=TEMPERATURE,
        top_k=0,
        max_new_tokens=length,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = output.sequences[:, -length:]
    return tokens, log_probabilities(torch.stack(output.logits, 1), tokens)


def score(model, tokenizer, prompts, tokens):
    batch = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    ids = torch.cat([batch.input_ids, tokens], 1)
    mask = torch.cat([batch.attention_mask, torch.ones_like(tokens)], 1)
    output = model.train()(ids, attention_mask=mask, logits_to_keep=tokens.shape[1] + 1)
    return log_probabilities(output.logits[:, :-1], tokens)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--stock", action="store_true")
    options = parser.parse_args()
    if not options.stock:
        samebits.enable()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    torch.manual_seed(0)
    tokens, sampled = sample(model, tokenizer, options.tokens)

    def compare(label):
        halves = slice(0, 2), slice(2, 4)
        scored = torch.cat([score(model, tokenizer, PROMPTS[h], tokens[h]) for h in halves])
        count, gap = int((scored != sampled).sum()), (scored - sampled).abs().max().item()
        print(f"{label}: {count} of {sampled.numel()} differ, by at most {gap:.1e}")
        return count

    compare("without position ids")
    model.base_model.register_forward_pre_hook(count_positions, with_kwargs=True)
    differing = compare("with position ids")
    print(samebits.fingerprint(sampled))
    return differing > 0


if __name__ == "__main__":
    sys.exit(main())
