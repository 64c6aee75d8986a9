"""Whole training steps: the CPU's bits, and no waiting that stock PyTorch does not do."""

import io

import pytest
import torch
from networks import Gpt2, ResNet, train_step

import samebits

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]


def gpt2(masked=False, **options):
    model, ids = Gpt2(words=20, length=6, width=8, heads=2, layers=1), torch.randint(20, (2, 6))
    mask = (torch.arange(6) < torch.tensor([6, 4]).view(2, 1, 1, 1)) & torch.ones(
        6, 6
    ).tril().bool()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, **options)
    return model, optimizer, [ids, mask] if masked else [ids]


def resnet():
    model = ResNet(classes=4, width=2, strides=(1, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-3)
    return model, optimizer, [torch.randn(2, 3, 12, 12), torch.randint(4, (2,))]


SETUPS = {"gpt2": gpt2, "masked gpt2": lambda: gpt2(masked=True), "resnet": resnet}


def train(setup, devices):
    """One step on each of the devices, with a checkpoint in between."""
    torch.manual_seed(0)
    model, optimizer, batch = setup()
    losses = []
    for device in devices:
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        file.seek(0)
        model.to(device)
        optimizer.load_state_dict(torch.load(file, "cpu"))
        losses.append(train_step(model, optimizer, *(x.to(device) for x in batch)))
    return samebits.fingerprint((model, optimizer, losses))


@pytest.mark.parametrize("name", SETUPS)
def test_a_run_may_change_its_device_midway(name):
    assert train(SETUPS[name], ["cpu", "cuda", "cuda", "cpu"]) == train(SETUPS[name], ["cpu"] * 4)


def waits_of_a_step(waits, setup):
    model, optimizer, batch = setup()
    batch = [x.cuda() for x in batch]
    train_step(model.cuda(), optimizer, *batch)  # self-tests, tables and the optimiser's state
    with waits() as found:
        train_step(model, optimizer, *batch)
    return found


@pytest.mark.parametrize("name", SETUPS)
def test_a_step_never_waits_for_the_device(name, waits):
    assert waits_of_a_step(waits, SETUPS[name]) == []


def test_fused_adam_waits_once_for_its_counts(waits):
    assert len(waits_of_a_step(waits, lambda: gpt2(fused=True))) == 1


def test_sampling_and_caching_never_wait(waits):
    logits, cache = torch.randn(2, 30, device="cuda"), torch.zeros(2, 5, 30, device="cuda")
    place = torch.tensor([3], device="cuda")

    def decode():
        cache.index_copy_(1, place, logits[:, None])
        cache[:, place] = logits[:, None] * torch.arange(0.0, 3, 0.1, device="cuda")
        best = logits.masked_fill(logits < logits.topk(5).values[:, -1:], -torch.inf)
        return torch.multinomial(best.softmax(-1), 1), best.sort().values.amax(1), best.argmax(1)

    decode()
    with waits() as found:
        decode()
    assert found == []
