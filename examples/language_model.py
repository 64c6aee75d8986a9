"""A language model's logits are the same alone, padded in a batch, and decoded from its cache.

The fingerprint on the last line is the same on every machine. Pass --stock to see PyTorch alone.
"""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import samebits

PROMPT = "The capital of France is Paris, and the capital of Italy is"
LONGER = "Floating-point addition is not associative, so the order of a sum decides its last bits."


@torch.no_grad()
def logits_by_route(model, tokenizer):
    """The prompt's logits, computed in several ways that ought to agree."""
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    length = ids.shape[1]
    routes = {"alone": model(ids).logits[0]}

    batch = tokenizer([LONGER, PROMPT], return_tensors="pt", padding=True, padding_side="left")
    positions = (batch.attention_mask.cumsum(1) - 1).clamp(min=0)
    routes["left-padded in a batch"] = model(**batch, position_ids=positions).logits[1, -length:]

    cache, steps = None, []
    for token in ids.split(1, dim=1):
        output = model(token, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        steps.append(output.logits[0])
    routes["decoded from the cache"] = torch.cat(steps)

    continued = torch.cat([ids, batch.input_ids[:1]], dim=1)
    routes["in one pass over a longer text"] = model(continued).logits[0, :length]
    return routes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--stock", action="store_true")
    options = parser.parse_args()
    if not options.stock:
        samebits.enable()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    routes = logits_by_route(model, tokenizer)
    alone = routes.pop("alone")
    print(PROMPT + tokenizer.decode(alone[-1].argmax()))
    differences = {route: int((logits != alone).sum()) for route, logits in routes.items()}
    for route, count in differences.items():
        print(f"{route}: {count} of {alone.numel()} logits differ from those alone")
    print(samebits.fingerprint(alone))
    return any(differences.values())


if __name__ == "__main__":
    sys.exit(main())
