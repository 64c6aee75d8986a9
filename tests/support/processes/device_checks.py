"""What tests/end_to_end/device/test_distributed.py runs on each rank."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

import samebits
from samebits.distributed import backward
from support.oracles.oracle import F32, assert_same_bits
from support.processes.collective_checks import expected
from support.processes.training_checks import hard_gradients


def train(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        backward(model, lambda x: model(x).square().mean(), torch.randn(5, 2, 3, device=device))
        optimizer.step()
    return samebits.fingerprint((model, optimizer))


def on_mixed_ranks(rank, size):
    device, rows = "cuda" if rank else "cpu", hard_gradients(F32)[:size]
    for is_async in (False, True):
        work = dist.all_reduce(x := rows[rank].to(device, copy=True), async_op=is_async)
        if is_async:
            work.wait()
        assert_same_bits(x.cpu(), expected(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("samebits.dispatch.overrides.collectives._coalescing.depth", 1)
        with pytest.raises(samebits.UnsupportedOpError, match="holding back"):
            dist.all_reduce(x)
    return train(device)
