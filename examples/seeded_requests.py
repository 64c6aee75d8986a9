"""Each request samples the text of its own seed: in one batch, in a shuffled batch, and alone.

The fingerprint on the last line is the same on every machine.
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

REQUESTS = [
    (11, "Once upon a time"),
    (22, "The best way to learn a language is"),
    (33, "My favourite"),
    (44, "In the middle of the night, the lighthouse keeper"),
    (55, "A recipe for"),
    (66, "The committee decided that"),
    (77, "Once upon a time"),
    (88, "Nobody expected the small robot to"),
]
SHUFFLED = [5, 2, 7, 0, 3, 6, 1, 4]


def sample(model, tokenizer, prompts, tokens):
    batch = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    ids = model.generate(**batch, do_sample=True, max_new_tokens=tokens, min_new_tokens=tokens)
    return tokenizer.batch_decode(ids[:, -tokens:])


def in_one_batch(model, tokenizer, requests, tokens):
    seeds, prompts = zip(*requests, strict=True)
    with samebits.per_sample(seeds):
        return dict(zip(requests, sample(model, tokenizer, list(prompts), tokens), strict=True))


def one_by_one(model, tokenizer, requests, tokens):
    texts = {}
    for seed, prompt in requests:
        torch.manual_seed(seed)
        (texts[seed, prompt],) = sample(model, tokenizer, [prompt], tokens)
    return texts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=12)
    options = parser.parse_args()
    samebits.enable()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    alone = one_by_one(model, tokenizer, REQUESTS, options.tokens)
    for (seed, prompt), text in alone.items():
        print(f"{seed}: {prompt + text!r}")
    orders = {"in one batch": REQUESTS, "in a shuffled batch": [REQUESTS[i] for i in SHUFFLED]}
    differing = 0
    for name, requests in orders.items():
        texts = in_one_batch(model, tokenizer, requests, options.tokens)
        count = sum(texts[request] != alone[request] for request in REQUESTS)
        print(f"{name}: {count} of {len(REQUESTS)} texts differ from those alone")
        differing += count
    print(samebits.fingerprint(list(alone.values())))
    return differing > 0


if __name__ == "__main__":
    sys.exit(main())
