"""Under samebits 0.1.0, this wrote the checkpoint and the fingerprint beside it."""

from pathlib import Path

import torch

import samebits


def parts():
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    return {"model": model, "optimizer": optimizer, "schedule": schedule}


def step(model, optimizer, schedule):
    optimizer.zero_grad()
    model(torch.arange(6.0).view(2, 3)).tanh().sum().backward()
    optimizer.step()
    schedule.step()


def fingerprint(state):
    stored = {name: part.state_dict() for name, part in state.items()}
    return samebits.fingerprint([stored, torch.get_rng_state()])


if __name__ == "__main__":
    samebits.enable()
    torch.manual_seed(0)
    state = parts()
    for _ in range(3):
        step(**state)
    samebits.distributed.save(state | {"step": 3}, "checkpoint.pt")
    saved = fingerprint(state)
    step(**state)
    Path("training.sha256").write_text(f"{saved}\n{samebits.fingerprint(state['model'])}\n")
