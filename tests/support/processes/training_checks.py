"""What each rank does in tests/distributed/test_training.py."""

import os
import unittest.mock

import pytest
import torch
import torch.distributed as dist
from torch import nn

import samebits
from samebits.distributed import backward, check, load, save
from support.oracles import oracle
from support.processes.collective_checks import expected, short_pieces


class Awkward(nn.Module):
    """Has dropout, tied weights, batch statistics, and parameters that are used seldom or never."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.head.weight = self.embedding.weight
        self.body = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.seldom, self.never = nn.utils.spectral_norm(nn.Linear(8, 8)), nn.Linear(2, 2)

    def forward(self, micro_batch):
        index, tokens = micro_batch
        x = self.body(self.embedding(tokens))
        return nn.functional.cross_entropy(self.head(self.seldom(x) if index == 2 else x), tokens)


def train(stop, checkpoint=None, *, resume=False, **options):
    torch.manual_seed(1 + resume)
    model, done = Awkward(), 0
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
    state, group = {"model": model, "optimizer": optimizer, "lr": schedule}, options.get("group")
    if resume:
        done = load(state, checkpoint, group=group)["step"]
    for _ in range(done, stop):
        optimizer.zero_grad()
        loss = backward(model, model, list(enumerate(torch.randint(11, (5, 6)))), **options)
        optimizer.step()
        schedule.step()
    assert model.never.weight.grad is None and model.seldom.bias.grad is not None
    if checkpoint and not resume:
        save(state | {"step": stop}, checkpoint, group=group)
    return check([state, loss, torch.get_rng_state()], group=group)


def train_in_many_ways(rank, size, checkpoint):
    groups = {n: dist.new_group(range(size - n, size)) for n in (1, 2, 3)}
    groups = {n: group for n, group in groups.items() if rank >= size - n}
    ends = {f"on {n}": train(4, group=group) for n, group in groups.items()}
    ends["on 4"] = train(4)
    with short_pieces():
        ends["uneven"] = train(4, share=[[], [4, 0, 3], [], [2, 1]][rank])
    if 3 in groups:
        train(2, checkpoint, group=groups.pop(3))
    for n, group in groups.items():
        ends[f"resumed on {n}"] = train(4, checkpoint, resume=True, group=group)
    return ends


def hard_gradients(dtype):
    """Seven of them: over the whole range of exponents, and with cancellation, overflow and NaN."""
    _, tiniest, top = oracle.FORMATS[dtype]
    odd = oracle.special_values(dtype)
    rows = [oracle.data(seed, 150, dtype=dtype, spread=4) for seed in range(7)]
    for seed, row in enumerate(rows):
        row[:3] = oracle.data(seed, 3, dtype=dtype, exp=top, spread=top - tiniest)
        row[120:] = oracle.data(seed, 30, dtype=dtype, exp=top, spread=top - tiniest)
        row[60], row[61], row[62] = odd[8], odd[[8, 8, 8, 17, 17, 17, 4][seed]], odd[9]
    rows[5][:3], rows[6][125:] = -rows[0][:3], -rows[1][125:]
    rows[1][70], rows[2][71], rows[3][72], rows[4][72] = odd[18], odd[7], odd[7], odd[16]
    return rows


def mean_gradient(rows, **options):
    model = nn.ParameterList([torch.zeros_like(rows[0])])
    backward(model, lambda row: (model[0] * row).real.sum(), rows, **options)
    return model[0].grad


def gradients_are_exact(rank, size):
    for dtype in oracle.FLOATS:
        rows = hard_gradients(dtype)
        want = expected(rows, dist.ReduceOp.AVG)
        oracle.assert_same_bits(mean_gradient(rows), want)
        with short_pieces():
            share = [[6, 0, 1, 2, 5], [], [3], [4]][rank]
            oracle.assert_same_bits(mean_gradient(rows, share=share), want)
    rare = [torch.ones(600) for _ in range(12)]  # so few leftovers that they get no plane
    for i, row in enumerate(rare):
        row[[5, 400]] = [2.0**100, 2.0**-100 * i, -(2.0**100)][i // 4]
    oracle.assert_same_bits(mean_gradient(rare), expected(rare, dist.ReduceOp.AVG))


def a_bad_worker_is_named(rank, size):
    torch.manual_seed(0)
    model = Awkward()
    assert check(model) == samebits.fingerprint(model)
    if rank == 0:
        model.head.bias.data.view(torch.int32)[3] ^= 1
    with pytest.raises(
        RuntimeError, match=r"rank 0 differs from ranks 1, 2, 3 in net.head.bias\.$"
    ):
        check({"net": model, "step": 3})
    with pytest.raises(RuntimeError, match="rank 0 differs"):
        save({"net": model}, os.devnull + "/unwritten")


def mistakes_raise_on_every_rank(rank, size):
    torch.manual_seed(0)
    model = nn.Linear(1, 1)

    def loss(x):
        return model(torch.ones(1)).sum() * (1 / x)

    with pytest.raises(ZeroDivisionError if rank == 2 else RuntimeError, match="division by zero"):
        backward(model, loss, [1, 2, 0, 4])
    with pytest.raises(ValueError, match="each micro-batch once"):
        backward(model, loss, [1, 2], share=[0])
    with pytest.raises(RuntimeError, match="number of micro-batches"):
        backward(model, loss, [1] * (4 + rank))
    with pytest.raises(FileNotFoundError):
        load({}, "no such checkpoint")
    with pytest.raises(samebits.UnsupportedOpError, match="DistributedDataParallel"):
        backward(nn.parallel.DistributedDataParallel(model), loss, [1])
    model.register_buffer("seen", torch.zeros(()))
    with pytest.raises(samebits.UnsupportedOpError, match="The buffer seen"):
        backward(model, lambda x: loss(x) + model.seen.add_(x), [1, 2, 3, 4])
    assert model.weight.grad is None and model.seen == 0
    torch.manual_seed(rank == 3)
    with pytest.raises(RuntimeError, match=r"rank 3 and ranks 0, 1, 2 differ in .* generator"):
        backward(model, loss, [1])


def die_while_saving(rank, size, path):
    torch.manual_seed(0)
    save({"step": 1}, path)

    def write_half(contents, file):
        file.write(b"PK")
        file.flush()
        os._exit(1)

    with unittest.mock.patch("torch.save", write_half), pytest.raises(RuntimeError):
        save({"step": 2}, path)
    return "raised"


CHECKS = [gradients_are_exact, a_bad_worker_is_named, mistakes_raise_on_every_rank]
