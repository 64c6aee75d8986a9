"""Run by the demo in other processes: prints a small model's fingerprint, stock's and then ours."""

import torch
from torch import nn

import samebits

STEPS = 100


def train(device: str = "cpu") -> str:
    torch.manual_seed(0)
    x, teacher = torch.randn(256, 64), torch.randn(64, 10)
    x, labels = x.to(device), (x @ teacher).argmax(1).to(device)
    layers = nn.Linear(64, 128), nn.LayerNorm(128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10)
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return samebits.fingerprint(model)


if __name__ == "__main__":
    print(train())
    samebits.enable()
    print(train())
