"""Whole models, through unmodified transformers."""

import functools

import torch
import tqdm
import transformers
from case import Case
from torch import nn

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
tqdm.tqdm.monitor_interval = 0  # its thread would keep our kernels registered


@functools.lru_cache(maxsize=1)
def language_model(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def decoding():
    model, ids = language_model("HuggingFaceTB/SmolLM2-135M-Instruct"), torch.randint(9999, (1, 8))
    return lambda: model.generate(ids, do_sample=False, min_new_tokens=24, max_new_tokens=24)


def prefill():
    model, ids = (
        language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
        torch.randint(9999, (1, 256)),
    )
    return torch.no_grad()(lambda: model(ids))


def training_step(optimizer, loss):
    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def gpt2_training():
    model, ids = language_model("distilbert/distilgpt2").train(), torch.randint(9999, (1, 256))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return training_step(optimizer, lambda: model(ids, labels=ids).loss)


def resnet_training():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images, labels = torch.randn(4, 3, 160, 160), torch.randint(1000, (4,))
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-5, momentum=0.9)
    return training_step(optimizer, lambda: model(images, labels=labels).loss)


def small_training():
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    x, labels = torch.randn(64, 64), torch.randint(10, (64,))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    return training_step(optimizer, lambda: nn.functional.cross_entropy(model(x), labels))


CASES = [
    Case("greedy decoding, SmolLM2-135M, 24 tokens", 1.3, decoding),
    Case("prefill of 256 tokens, SmolLM2-135M", 2.0, prefill),
    Case("AdamW training step, distilgpt2, 256 tokens", 2.0, gpt2_training),
    Case("training step, ResNet-50, 4 images of 160x160", 2.5, resnet_training),
    Case("training step, 64-128-10 network, batch 64", 2.0, small_training),
]
