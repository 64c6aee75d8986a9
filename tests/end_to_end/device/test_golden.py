"""What was recorded on CPUs, and what people have complained about, on the device."""

import json

import pytest
import torch
from typer.testing import CliRunner

import samebits
from samebits.cli import app, complaints, demo, demo_training
from samebits.evidence.golden.check import check, select
from samebits.primitives import cuda
from support.cuda import simulated_cuda
from support.inputs import golden_skips

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]

SHARDS = 8


@pytest.fixture(autouse=True)
def _smaller_if_simulated(monkeypatch):
    if simulated_cuda.is_installed:  # where one host thread plays all of the GPU's
        monkeypatch.setattr(complaints, "SIZES", range(1, 120, 37))
        monkeypatch.setattr(complaints, "BIG", (100, 100, 64))
        monkeypatch.setattr(demo_training, "STEPS", 1)


def test_the_demo_shows_the_gpu_beside_the_cpu():
    want = demo_training.train()
    samebits.disable()
    with demo.console.capture() as shown:
        assert demo._show_complaints()
    assert shown.get().count("GPU right") >= len(complaints.COMPLAINTS)
    stock, ours = demo._train_on_gpu()
    assert ours == want != stock


@pytest.mark.parametrize("complaint", complaints.COMPLAINTS, ids=lambda c: c.__name__)
def test_complaint(complaint):
    seen = {}
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        seen[device] = complaint(device)
    assert seen["cuda"] == seen["cpu"]
    assert seen["cuda"][1]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_golden_fingerprints(shard):
    names = select(shard=shard, shards=SHARDS)
    report = check(names, "cuda")
    assert not report.failures, "\n".join(map(str, report.failures))
    assert report.matches > 100
    expected = golden_skips.without_an_op() & set(names)
    assert {skip.case for skip in report.skips} == expected, "\n".join(map(str, report.skips))


def test_verify_says_what_went_through_the_cpu(monkeypatch):
    monkeypatch.setattr("samebits.evidence.golden.check.select", lambda: ["mm"])
    monkeypatch.setattr(cuda.matmul, "obstacles", {})
    monkeypatch.setattr(cuda.matmul, "_kernels", {})
    monkeypatch.setattr(cuda.matmul, "_self_test", lambda device: "it failed")
    verify = ["verify", "--device", "cuda"]
    report = json.loads(CliRunner().invoke(app, [*verify, "--json"]).stdout)
    assert report["machine"]["cuda"]["cuda:0"]["matmul"] == "through the CPU: it failed"
    result = CliRunner().invoke(app, verify)
    assert result.exit_code == 0
    assert "cuda:0: matmul went through the CPU: it failed" in result.output


def test_every_primitive_passes_its_self_test():
    device = torch.device("cuda", 0)
    obstacles = {primitive.name: primitive.obstacle(device) for primitive in cuda.PRIMITIVES}
    assert not any(obstacles.values()), obstacles
