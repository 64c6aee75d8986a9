"""Peak memory, as Linux reports it, and start-up time, each in a process of its own."""

import re
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import samebits


def attention(tokens):
    q, k, v = (torch.randn(1, 4, tokens, 64, requires_grad=True) for _ in range(3))
    F.scaled_dot_product_attention(q, k, v, is_causal=True).sum().backward()


def convolution(batch):
    layer = torch.nn.Conv2d(64, 64, 3, padding=1)
    layer(torch.randn(batch, 64, 56, 56, requires_grad=True)).sum().backward()


def model_steps(name):
    import models

    step = getattr(models, name)()
    step(), step()


CASES = {
    "memory: distilgpt2 training": lambda: model_steps("gpt2_training"),
    "memory: ResNet-50 training": lambda: model_steps("resnet_training"),
    "memory: SmolLM2 decoding": lambda: model_steps("decoding"),
    "memory: attention and gradients, 1,000 tokens": lambda: attention(1_000),
    "memory: attention and gradients, 10,000 tokens": lambda: attention(10_000),
    "memory: convolution and gradients, 8 images": lambda: convolution(8),
    "memory: convolution and gradients, 80 images": lambda: convolution(80),
    "memory: norm of 256M values": lambda: torch.rand(2000, 2000, 64).norm(),
}


def in_new_process(*arguments):
    output = subprocess.check_output([sys.executable, __file__, *arguments], text=True)
    return [float(word) for word in output.split()]


def peaks(name):
    """The most that the whole process held, in MB, with stock and with samebits."""
    return [in_new_process(mode, name)[0] for mode in ("stock", "samebits")]


def start_up():
    return in_new_process("start-up")


if __name__ == "__main__":
    if sys.argv[1] == "start-up":
        for _ in range(2):
            start = time.perf_counter()
            with samebits.enabled():
                print(time.perf_counter() - start)
    else:
        if sys.argv[1] == "samebits":
            samebits.enable()
        CASES[sys.argv[2]]()
        # getrusage would count the peak of the process that started this one.
        kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        print(int(kilobytes) * 1024 / 1e6)
