"""Runs a function on plain tensors and on DTensors, and compares the bits."""

import functools
import itertools
import random

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_leaves

F16, BF16, F32, F64 = FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


@functools.cache
def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


@functools.cache
def grid():
    """Two by two on four ranks. On fewer, its first dimension has one rank."""
    size = dist.get_world_size()
    shape = (2, 2) if size == 4 else (1, size)
    return init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))


def data(seed, *shape, dtype=F32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=F64).to(dtype)


def numbers(seed, high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def _chunk(x, count, index, dim):
    chunks = x.chunk(count, dim)
    return chunks[index] if index < len(chunks) else x.narrow(dim, 0, 0)


def shard_of(x, mesh, placements):
    """What a rank holds by DTensor's definition, without any of its code or of ours."""
    for placement, count, rank in zip(placements, mesh.shape, mesh.get_coordinate(), strict=True):
        if not placement.is_replicate():
            dim, blocks = placement.dim, getattr(placement, "split_factor", 1)
            pieces = [_chunk(_chunk(x, blocks, i, dim), count, rank, dim) for i in range(blocks)]
            x = torch.cat(pieces, dim)
    return x


def spread(x, mesh, *placements):
    """A number stands for a `Shard`, and None for `Replicate`."""
    placements = [
        Replicate() if p is None else Shard(p) if isinstance(p, int) else p for p in placements
    ]
    own = shard_of(x.detach(), mesh, placements)
    local = torch.empty_like(x.detach()[tuple(map(slice, own.shape))]).copy_(own)
    return (
        DTensor.from_local(local, mesh, placements, shape=x.shape, stride=x.stride() or None)
        if x.ndim
        else DTensor.from_local(local, mesh, placements)
    )


def bits(x):
    x = x.detach().resolve_conj()
    x = torch.view_as_real(x) if x.is_complex() else x
    if x.is_floating_point():
        x = x.masked_fill(x.isnan(), torch.nan)
    return x.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)


def differences(got, want):
    """Each rank compares its own shard, so this sends nothing."""
    found = []
    for i, (a, b) in enumerate(zip(tree_leaves(got), tree_leaves(want), strict=True)):
        if not isinstance(b, torch.Tensor):
            found += [f"result {i}: {a} for {b}"] * (a != b)
        elif a is None or (a.dtype, a.shape) != (b.dtype, b.shape):
            found.append(
                f"result {i}: {a if a is None else (a.dtype, a.shape)} for {b.dtype, b.shape}"
            )
        else:
            if isinstance(a, DTensor):
                assert not any(p.is_partial() for p in a.placements), f"result {i} is Partial"
                a, b = a.detach().to_local(), shard_of(b.detach(), a.device_mesh, a.placements)
            if a.shape != b.shape or not torch.equal(bits(a), bits(b)):
                found.append(f"result {i}: other bits")
    return found


def assert_same(got, want):
    assert not (found := differences(got, want)), found


def is_sharded(x):
    return any(not p.is_replicate() for p in x.placements)


def outcome(function, inputs, wrap, backward):
    """The results, the inputs afterwards, their gradients, and the generator's next draw."""
    torch.manual_seed(7)
    for x in inputs:
        x.requires_grad_(backward and x.is_floating_point())
    results = tree_leaves(function(*inputs))
    roots = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    if roots:
        grads = [wrap(data(50, *y.shape, dtype=y.dtype), y) for y in roots]
        torch.autograd.backward(roots, grads)
    return results, inputs, [x.grad for x in inputs], torch.rand(2)


def _like(grad, y):
    return spread(grad, y.device_mesh, *y.placements) if isinstance(y, DTensor) else grad


def _placements(x, mesh):
    choices = [None, *range(x.ndim)]
    found = list(itertools.product(choices, repeat=mesh.ndim))
    if mesh.ndim == 2:  # as FSDP2 lays out what tensor parallelism has cut already
        found += [(_StridedShard(d, split_factor=mesh.size(1)), d) for d in range(x.ndim)]
    return found


def sweep(cases, most, dtypes=(F32,)):
    """Up to `most` ways to split each case's inputs, on each mesh. Gives the failures.

    A case is a function and its inputs. Those whose names end in "_" get no backward pass.
    """
    failures, meshes = [], [line(), grid()] if dist.get_world_size() == 4 else [line()]
    for (name, (function, *inputs)), dtype in itertools.product(cases.items(), dtypes):
        inputs = [x.to(dtype) if x.dtype is F32 else x for x in inputs]
        backward = not name.endswith("_")
        want = outcome(function, [x.clone() for x in inputs], _like, backward)
        for mesh in meshes:
            ways = list(itertools.product(*(_placements(x, mesh) for x in inputs)))
            ways = ways[1:] or ways
            for way in random.Random(f"{name} {dtype}").sample(ways, min(most, len(ways))):
                parts = [spread(x, mesh, *p) for x, p in zip(inputs, way, strict=True)]
                try:
                    found = differences(outcome(function, parts, _like, backward), want)
                except Exception as error:
                    raise AssertionError(f"{name}, {dtype}, {way}") from error
                failures += [f"{name}, {dtype}, {way}: {found}"] * bool(found)
    return failures
