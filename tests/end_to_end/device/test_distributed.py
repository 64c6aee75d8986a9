"""Ranks on GPUs and ranks on CPUs end with one model."""

import functools
import types

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import samebits
from samebits.dispatch.overrides import background, collectives
from samebits.distributed import ranks
from samebits.primitives.exchange import COMBINATIONS, Exchange
from support.cuda import simulated_cuda
from support.oracles.oracle import FLOATS, assert_same_bits
from support.processes.collective_checks import expected
from support.processes.device_checks import on_mixed_ranks, train
from support.processes.ranks import TIMEOUT, launch
from support.processes.training_checks import hard_gradients, mean_gradient

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]


@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_are_rounded_once(dtype):
    rows = hard_gradients(dtype)
    mean = mean_gradient([row.cuda() for row in rows])
    assert_same_bits(mean.cpu(), expected(rows, ReduceOp.AVG))


def test_a_gpu_and_a_cpu_train_together():
    prepare = None
    if simulated_cuda.is_installed:
        prepare = functools.partial(simulated_cuda.install, simulated_cuda.has_kernels)
    # The CPU's rank waits while the others compile their kernels and run the self-tests.
    assert launch(on_mixed_ranks, 3, prepare=prepare, timeout=5 * TIMEOUT) == [train("cpu")] * 3


def test_a_group_that_sends_only_from_gpus():
    def all_to_all(into, x, *_):
        assert into.is_cuda and x.is_cuda
        into.copy_(x)
        return types.SimpleNamespace(wait=lambda: None)

    group = types.SimpleNamespace(rank=lambda: 0, size=lambda: 1, alltoall_base=all_to_all)
    exchange = Exchange(group, carried={"cuda"})
    assert exchange.gather_numbers(4, 5) == [[4], [5]]
    for device in ("cpu", "cuda"):
        exchange.reduce(x := torch.tensor([-0.0, 2], device=device), COMBINATIONS["SUM"])
        assert_same_bits(x.cpu(), torch.tensor([0.0, 2]))


def test_ranks_talk_from_the_gpu_that_has_their_tensors(monkeypatch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    senders = []

    def all_to_all(into, x, *_):
        senders.append(x.device)
        into.copy_(x)
        return types.SimpleNamespace(wait=lambda: None)

    group = types.SimpleNamespace(rank=lambda: 0, size=lambda: 1, alltoall_base=all_to_all)
    for module in collectives, ranks:
        monkeypatch.setattr(module, "carried_by", lambda group: {"cuda"})
    monkeypatch.setattr(dist, "ProcessGroup", type(group))
    monkeypatch.setattr(background, "queue_of", lambda _: types.SimpleNamespace(has_greeted=False))
    model = torch.nn.Linear(1, 1, device="cuda:1")
    collectives._run([], "SUM", group, -1, [model.weight])
    for subject in model, {"step": 1, "optimizer": torch.optim.SGD(model.parameters())}:
        ranks.Ranks(group, subject).gather_numbers(1)
    assert senders == [model.weight.device] * 3


@pytest.mark.skipif(
    simulated_cuda.is_installed or not dist.is_nccl_available(),
    reason="NCCL needs a real GPU, and a PyTorch that was built with it",
)
def test_nccl():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_reduce(x := torch.tensor([-0.0, 2], device="cuda"), async_op=True).wait()
        assert_same_bits(x.cpu(), torch.tensor([0.0, 2]))
        assert samebits.distributed.check(x) == samebits.fingerprint(x)
    finally:
        dist.destroy_process_group()
