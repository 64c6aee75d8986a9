"""samebits.distributed, on real processes and without any group."""

import copy
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed import ReduceOp

import samebits
from samebits.distributed import backward, load, save
from support.oracles import oracle
from support.oracles.oracle import assert_same_bits
from support.processes import training_checks as checks
from support.processes.collective_checks import expected
from support.processes.ranks import LOOPBACK, launch, results_of, run_each

pytestmark = pytest.mark.usefixtures("on")


@pytest.fixture(scope="module")
def outcomes():
    return launch(run_each, 4, checks.CHECKS)


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_on_every_rank(check, outcomes):
    assert results_of(check, outcomes) == [None] * 4


def test_every_world_size_share_and_resumption_ends_alike(tmp_path):
    alone, path = checks.train(4), tmp_path / "checkpoint"
    ends = launch(checks.train_in_many_ways, 4, path)
    assert len(ends[3]) == 7
    assert {end for own in ends for end in own.values()} == {alone}
    assert checks.train(4, share=[3, 1, 4, 0, 2]) == checks.train(4, path, resume=True) == alone
    assert checks.train(3) != alone


def test_a_rank_that_dies_leaves_the_last_checkpoint(tmp_path):
    assert launch(checks.die_while_saving, 2, tmp_path / "file") == [None, "raised"]
    assert load({}, tmp_path / "file") == {"step": 1}


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_gradients_are_rounded_once(dtype, kernels):
    rows = checks.hard_gradients(dtype)
    assert_same_bits(checks.mean_gradient(rows), expected(rows, ReduceOp.AVG))


def test_complex_and_permuted_parameters():
    rows = [oracle.data(seed, 3, 4, 2, spread=20) for seed in range(3)]
    want = expected(rows, ReduceOp.AVG)
    assert_same_bits(checks.mean_gradient([x.transpose(0, 2) for x in rows]), want.transpose(0, 2))
    got = checks.mean_gradient([torch.view_as_complex(x).conj() for x in rows])
    assert_same_bits(torch.view_as_real(got), want)


def test_statistics_and_losses_are_means_and_gradients_add_up():
    model, batch = nn.BatchNorm1d(5), oracle.data(0, 3, 4, 5)
    copies = [copy.deepcopy(model) for _ in batch]
    losses = [own(x).exp().sum().double() for own, x in zip(copies, batch, strict=True)]
    loss = backward(model, lambda x: model(x).exp().sum(), batch)
    assert_same_bits(loss, expected(losses, ReduceOp.AVG))
    assert_same_bits(model.running_var, expected([own.running_var for own in copies], ReduceOp.AVG))
    assert model.num_batches_tracked == 1
    once = model.weight.grad.clone()
    backward(model, lambda x: model(x).exp().sum(), batch)
    assert_same_bits(model.weight.grad, once * 2)


def test_streams_are_as_documented():
    def draw():
        with samebits.stock():
            return torch.empty((), dtype=torch.int64).random_(-(2**63), None).item() % 2**64

    torch.manual_seed(5)
    key, following, drawn = draw(), draw(), []
    torch.manual_seed(5)
    backward(nn.Identity(), lambda _: torch.zeros(()) * (drawn.append(draw()) or 0), range(3))
    assert draw() == following
    for index, got in enumerate(drawn):
        digest = hashlib.shake_256((key + (index << 64)).to_bytes(16, "little")).digest(2504)
        twister = np.random.MT19937()
        state = {"key": np.frombuffer(digest[8:], "<u4"), "pos": 624}
        twister.state = {"bit_generator": "MT19937", "state": state}
        high, low = map(int, twister.random_raw(2))
        assert got == high << 32 | low


@pytest.mark.parametrize(
    ("options", "words"), [({"sparse": True}, "sparse"), ({"max_norm": 0.1}, "wrote to it")]
)
def test_what_cannot_be_invariant_is_refused_by_name(options, words):
    model = nn.Sequential(nn.Embedding(3, 2, **options))
    with pytest.raises(samebits.UnsupportedOpError, match=f"0.weight .*{words}"):
        backward(model, lambda x: model(x).sum(), [torch.tensor([1])])


def test_bad_input():
    model, outside = nn.Linear(1, 1), nn.Parameter(torch.ones(3))
    with pytest.raises(samebits.UnsupportedOpError, match=r"shape \[3\].*outside the model"):
        backward(model, lambda x: outside.sum(), [1])
    with pytest.raises(ValueError, match="at least one"):
        backward(model, model, [])
    with pytest.raises(ValueError, match="the share has -1"):
        backward(model, model, [1], share=[-1])
    with pytest.raises(TypeError, match="one element"):
        backward(model, model, [torch.ones(2, 1)])
    with samebits.stock(), pytest.raises(RuntimeError, match="needs samebits on"):
        backward(model, model, [torch.ones(1)])


def test_bad_checkpoints(tmp_path, monkeypatch):
    path, x = tmp_path / "file", torch.full((9,), 0x41, dtype=torch.uint8)
    save({"x": x}, path)
    with pytest.raises(TypeError, match="numpy"):
        save({"x": np.ones(2)}, path)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="no entry 'model'"):
        load({"model": nn.Identity()}, path)
    whole = path.read_bytes()
    for damaged in (whole[:-99], whole.replace(b"A" * 9, b"B" * 9)):
        (tmp_path / "bad").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"not a whole checkpoint|damaged"):
            load({}, tmp_path / "bad")
    monkeypatch.setattr("samebits.contract.CONTRACT_VERSION", 1)
    with pytest.raises(ValueError, match=r"contract version 2.*upgrade samebits"):
        load({}, path)


def test_the_module_is_there_without_pytorch():
    code = "import samebits, sys; samebits.distributed.backward; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_the_example_under_torchrun():
    def run(*launcher):
        script = Path(__file__).parents[2] / "examples" / "train_distributed.py"
        command = [sys.executable, *launcher, script, "--steps=30"]
        done = subprocess.run(
            command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    lines = run("-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2")
    assert lines == run()
    assert float(lines[-2].split()[-1]) > 0.85
