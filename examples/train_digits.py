"""Trains a small network on scikit-learn's digits, with samebits and with stock PyTorch.

The fingerprint on the last line is the same on every machine.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

import samebits


def train(steps):
    """The trained model, and its accuracy on images that it has not seen."""
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
    unseen = torch.arange(len(labels)) % 5 == 0
    x, y = images[~unseen], labels[~unseen]

    torch.manual_seed(0)
    layers = nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        batch = torch.randint(len(y), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()

    with torch.no_grad():
        guesses = model.eval()(images[unseen]).argmax(1)
    return model, (guesses == labels[unseen]).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    samebits.enable()
    model, accuracy = train(steps)
    samebits.disable()
    print(f"stock accuracy: {train(steps)[1]:.4f}")
    print(f"samebits accuracy: {accuracy:.4f}")
    print(samebits.fingerprint(model))
