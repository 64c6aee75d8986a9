"""Trains a small network with dropout on scikit-learn's digits, on any number of processes.

    torchrun --nproc-per-node 3 examples/train_distributed.py

The fingerprint on the last line is the same for every number, and also without torchrun. With
--checkpoint, a run goes on from where another stopped, whatever number that one had.
"""

import argparse
import datetime
import os
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import samebits

MICRO_BATCHES, MICRO_BATCH_SIZE = 6, 16


def train(steps, checkpoint, say):
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
    unseen = torch.arange(len(labels)) % 5 == 0
    x, y = images[~unseen], labels[~unseen]

    torch.manual_seed(0)  # the same on every rank
    layers = nn.Linear(64, 128), nn.BatchNorm1d(128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    state, done = {"model": model, "optimizer": optimizer}, 0
    if checkpoint and checkpoint.exists():
        done = samebits.distributed.load(state, checkpoint)["step"]

    def loss_of(rows):
        return nn.functional.cross_entropy(model(x[rows]), y[rows])

    for step in range(done + 1, steps + 1):
        micro_batches = torch.randint(len(y), (MICRO_BATCHES, MICRO_BATCH_SIZE))
        optimizer.zero_grad()
        loss = samebits.distributed.backward(model, loss_of, micro_batches)
        optimizer.step()
        if step % 50 == 0 or step == steps:
            say(f"step {step}: loss {loss:.4f}")
            if checkpoint:
                samebits.distributed.save(state | {"step": step}, checkpoint)

    with torch.no_grad():
        guesses = model.eval()(images[unseen]).argmax(1)
    say(f"accuracy: {(guesses == labels[unseen]).float().mean():.4f}")
    say(samebits.distributed.check(model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--checkpoint", type=Path, help="save here, and resume if it exists")
    options = parser.parse_args()
    samebits.enable()
    if "RANK" in os.environ:
        dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=2))
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    train(options.steps, options.checkpoint, print if is_first else lambda line: None)
    if dist.is_initialized():
        dist.destroy_process_group()
