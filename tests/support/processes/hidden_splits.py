"""Splits that DTensor cannot see. Each function gives its result with the split, and without."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import samebits
from support.oracles.oracle import data


def _mesh(size):
    return init_device_mesh("cpu", (size,))


def _layer():
    torch.manual_seed(0)
    return nn.Linear(24, 24)


def _gradient(layer, x):
    layer(x).square().mean().backward()
    grad = next(layer.parameters()).grad
    return grad.full_tensor() if isinstance(grad, DTensor) else grad


def ddp(rank, size):
    x, layer = data(0, 12, 24), nn.parallel.DistributedDataParallel(_layer())
    return _gradient(layer, x.chunk(size)[rank]), _gradient(_layer(), x)


def fsdp_on_a_split_batch(rank, size):
    x, layer = data(0, 12, 24), fully_shard(_layer(), mesh=_mesh(size))
    return _gradient(layer, x.chunk(size)[rank]), _gradient(_layer(), x)


def fsdp_on_one_batch(rank, size):
    x, layer = data(0, 12, 24), fully_shard(_layer(), mesh=_mesh(size))
    return _gradient(layer, x), _gradient(_layer(), x)


def local_product(rank, size):
    x, w = data(0, 12, 24), data(1, 24, 12)
    part = x.chunk(size, 1)[rank] @ w.chunk(size)[rank]
    dist.all_reduce(part)
    return part, x @ w


def partial_from_local(rank, size):
    x = data(0, 12, 24)
    part = x.chunk(size, 1)[rank].sum(1)
    return DTensor.from_local(part, _mesh(size), [Partial()]).full_tensor(), x.sum(1)


def shard_from_local(rank, size):
    x = data(0, 12, 24)
    whole = DTensor.from_local(x.chunk(size, 1)[rank].contiguous(), _mesh(size), [Shard(1)])
    return whole.sum(1).full_tensor(), x.sum(1)


def gradients_regrouped_by_from_local(rank, size):
    """Three uses add as (a + b) + c, and with two behind one `from_local` as a + (b + c)."""

    def gradient(enter, leave):
        x = data(0, 12, 24).requires_grad_()
        inner = enter(x)
        terms = leave(inner.sin()), leave(inner.cos()), x.exp()
        sum(terms).sum().backward()
        return x.grad

    mesh = _mesh(size)
    split = gradient(lambda x: DTensor.from_local(x, mesh, [Replicate()]), DTensor.to_local)
    return split, gradient(lambda x: x, lambda x: x)


def dropout_on_a_local_shard(rank, size):
    x = data(0, 12, 24)
    torch.manual_seed(0)
    part = F.dropout(x.chunk(size)[rank])
    torch.manual_seed(0)
    return DTensor.from_local(part, _mesh(size), [Shard(0)]).full_tensor(), F.dropout(x)


SPLITS = [
    ddp,
    fsdp_on_a_split_batch,
    fsdp_on_one_batch,
    local_product,
    partial_from_local,
    shard_from_local,
    gradients_regrouped_by_from_local,
    dropout_on_a_local_shard,
]


def fingerprints(rank, size):
    return {f.__name__: tuple(map(samebits.fingerprint, f(rank, size))) for f in SPLITS}
