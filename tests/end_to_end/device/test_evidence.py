"""Fingerprints and receipts do not tell the device."""

import pytest
import torch
from networks import Gpt2, ResNet, train_step

import samebits
from samebits.evidence.receipts.causes import judge
from samebits.evidence.receipts.journal import Journal
from samebits.evidence.receipts.receipt import Receipt, header_line, seal
from samebits.evidence.receipts.recorder import Recorder
from support.inputs.receipts import HEADER
from support.oracles.oracle import FLOATS, data, scattered

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]

FACTS = {key: value for key, value in HEADER.items() if key not in ("format", "version", "state")}


def test_fingerprints():
    tensors = [scattered(data(0, 3, 4, dtype=dtype)) for dtype in FLOATS]
    tensors += [tensors[0].to_sparse(), tensors[0] > 0, torch.complex(*[tensors[0]] * 2).conj()]
    assert samebits.fingerprint([x.cuda() for x in tensors]) == samebits.fingerprint(tensors)


def program(device, rate):
    torch.manual_seed(0)
    model = Gpt2(words=9, length=4, width=4, heads=1, layers=1).to(device)
    ids = torch.randint(9, (2, 4), device=device)
    train_step(model, torch.optim.AdamW(model.parameters(), rate), ids).item()
    model = ResNet(classes=3, width=2, strides=()).to(device)
    batch = torch.randn(2, 3, 8, 8).to(device), torch.tensor([0, 2], device=device)
    train_step(model, torch.optim.SGD(model.parameters(), rate, momentum=0.9), *batch)


def test_receipts(tmp_path):
    journal, runs = tmp_path / "journal", [("cpu", 0.1), ("cuda", 0.1), ("cuda", 0.2)]
    journal.touch()
    with Recorder(Journal(journal, is_root=True)).installed():
        for i, run in enumerate(runs):
            journal.write_text(header_line(FACTS, "running"))
            program(*run)
            with (tmp_path / str(i)).open("wb") as out:
                seal(journal, out, FACTS, 0)
    first, same, other = (Receipt(tmp_path / str(i)).check() for i in range(3))
    assert judge(first, same).cause is None
    assert judge(first, other).cause is not None
