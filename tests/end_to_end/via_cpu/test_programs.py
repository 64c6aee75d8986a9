"""Trainings, receipts and the golden fingerprints."""

import re

import pytest
import torch
import torch.distributed as dist
from networks import Gpt2, ResNet, train_step

import samebits
from samebits.evidence.golden.check import check, select
from samebits.evidence.receipts.causes import judge
from samebits.evidence.receipts.journal import Journal
from samebits.evidence.receipts.receipt import Receipt, header_line, seal
from samebits.evidence.receipts.recorder import Recorder
from support.inputs import golden_skips
from support.inputs.receipts import HEADER
from support.oracles.oracle import assert_same_bits

FACTS = {key: value for key, value in HEADER.items() if key not in ("format", "version", "state")}


def train(device, steps=1, rate=0.1):
    torch.manual_seed(0)
    words = Gpt2(words=9, length=4, width=4, heads=1, layers=1).to(device)
    images = ResNet(classes=3, width=2, strides=()).to(device)
    optimizers = (
        torch.optim.AdamW(words.parameters(), rate),
        torch.optim.SGD(images.parameters(), rate, momentum=0.9, foreach=True),
    )
    losses = []
    for _ in range(steps):
        batch = torch.randn(2, 3, 8, 8).to(device), torch.tensor([0, 2], device=device)
        losses.append(train_step(words, optimizers[0], torch.randint(9, (2, 4), device=device)))
        losses.append(train_step(images, optimizers[1], *batch).item())
    return samebits.fingerprint((words, images, optimizers, losses))


def test_a_training_is_the_cpus(device):
    assert train(device, steps=3) == train("cpu", steps=3)


def test_a_receipt_verifies_on_the_cpu(device, tmp_path):
    journal, runs, prints = tmp_path / "journal", [("cpu", 0.1), (device, 0.1), ("cpu", 0.2)], []
    journal.touch()
    with Recorder(Journal(journal, is_root=True)).installed():
        for i, (place, rate) in enumerate(runs):
            journal.write_text(header_line(FACTS, "running"))
            prints.append(train(place, rate=rate))
            with (tmp_path / str(i)).open("wb") as out:
                seal(journal, out, FACTS, 0)
    assert prints[0] == prints[1] == train(device) != prints[2]
    first, same, other = (Receipt(tmp_path / str(i)).check() for i in range(3))
    assert judge(first, same).cause is None, judge(first, same)
    assert judge(same, other).cause is not None


def test_gradients_of_samples_are_summed_exactly(device):
    def gradients(device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).to(device)
        samples = torch.randn(5, 4, 3).to(device)
        loss = samebits.distributed.backward(
            model, lambda x: model(x).square().sum(), list(samples)
        )
        return samebits.fingerprint([loss, model, *(p.grad for p in model.parameters())])

    assert gradients(device) == gradients("cpu")


# What PyTorch itself cannot do on a device.
SKIPS = {
    "lazy": "(?i)sparse|compressed_tensor|has no autocast|crashes on forward-mode",
    "bare": "(?i)sparse|has no torch.(float64|complex128)",
    "mps": "(?i)sparse|float64|complex128",
}
LAZY_RAISES = """.*/jagged
    polygamma_ _pack_padded_sequence/ unsafe_chunk/ unsafe_split.*/ istft/
    slice_inverse/ linalg_vector_norm/derivatives-(-1|0.5|1.5)$ special_i[01]e/"""
"""Stock PyTorch raises the same errors."""

LAZY_DIFFERS = ["rand_like", "randn_like"]
"""The limits in docs/devices.md."""


def is_expected(skip, device):
    return device.type in SKIPS and re.search(SKIPS[device.type], skip.detail)


def assert_golden(names, device):
    absent = golden_skips.without_an_op()
    names = [name for name in names if name not in absent]
    if device.type == "lazy":
        raises = "|".join(LAZY_RAISES.split())
        names = [name for name in names if not (re.match(raises, name) or name in LAZY_DIFFERS)]
    report = check(names, device)
    assert not report.failures, "\n".join(map(str, report.failures))
    assert not [skip for skip in report.skips if not is_expected(skip, device)]
    assert report.matches > 2 * len(names)


def test_a_share_of_the_golden_fingerprints(device):
    assert_golden(select("^(?!train/)", shards=60), device)


@pytest.mark.via_cpu
def test_all_golden_fingerprints(device):
    assert_golden(select(), device)


def test_collectives_are_exact(strided):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        x = torch.tensor([-0.0, 7, 2.0**-140], device=strided)
        dist.all_reduce(x[::2], async_op=True).wait()
        assert_same_bits(x.cpu(), torch.tensor([0.0, 7, 2.0**-140]))
    finally:
        dist.destroy_process_group()
