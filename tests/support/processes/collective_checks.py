"""What each rank does in tests/distributed/test_collectives.py."""

import contextlib
import datetime
import math
import os
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import samebits
from samebits.primitives import exchange
from support.oracles import oracle
from support.oracles.oracle import F32, FLOATS, assert_same_bits


def inputs(size, dtype, seed=0):
    """A vector for each rank: cancelling and widely spread values, and all triples of odd ones."""
    odd = oracle.special_values(dtype)[[0, 1, 4, 7, 8, 9, 10, 16, 17, 18]]
    grid = torch.cartesian_prod(odd, odd, odd)[seed::7]
    rows = [oracle.data(seed + 9 * r, 61, dtype=dtype, exp=8, spread=30) for r in range(size)]
    rows[-1][:20] = -rows[0][:20]
    return [torch.cat((x, grid[:, r % 3], odd[5:6].repeat(3)))[-204:] for r, x in enumerate(rows)]


def expected(rows, op=ReduceOp.SUM):
    def combine(column):
        if op in (ReduceOp.MIN, ReduceOp.MAX):
            pick = min if op == ReduceOp.MIN else max
            best = pick(column, key=lambda v: (v, math.copysign(1, v)))
            return math.nan if any(map(math.isnan, column)) else best
        total = oracle.exact_sum((v,) for v in column)
        return total / Fraction(len(rows)) if op == ReduceOp.AVG else total

    columns = zip(*(x.flatten().tolist() for x in rows), strict=True)
    return oracle.tensor(map(combine, columns), rows[0].dtype, rows[0].shape)


@contextlib.contextmanager
def short_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange, "PIECE", 1)
        patch.setattr(exchange, "SHARD", 13)
        yield


def reductions_are_exact(rank, size):
    for dtype in FLOATS:
        rows = inputs(size, dtype)
        for op in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.MIN, ReduceOp.MAX):
            want, own = expected(rows, op), rows[rank]
            with short_pieces():
                dist.all_reduce(x := own.clone(), op)
                assert_same_bits(x, want)
                dist.reduce(x := own.clone(), 1, op)
                assert_same_bits(x, want if rank == 1 else own)
                dist.reduce_scatter_tensor(x := own.new_empty(204 // size), own, op)
                assert_same_bits(x, want.chunk(size)[rank])
                dist.reduce_scatter(x.zero_(), list(own.chunk(size)), op, async_op=True).wait()
                assert_same_bits(x, want.chunk(size)[rank])


def any_shape_and_layout_will_do(rank, size):
    rows = inputs(size, F32, 1)
    own, want = rows[rank], expected(rows)
    for view in (lambda x: x[:0], lambda x: x[0], lambda x: x[:2], lambda x: x.view(4, 3, 17)):
        x = oracle.scattered(view(own), rank) if view(own).ndim else view(own).clone()
        dist.all_reduce(x)
        assert_same_bits(x, view(want))
    dist.all_reduce(x := own.clone().view(torch.complex64))
    assert_same_bits(x, want.view(torch.complex64))
    dist.all_reduce(x := own.clone().requires_grad_())
    assert_same_bits(x, want)
    with torch.inference_mode():
        dist.all_reduce(x := own.clone(), async_op=True).wait()
    assert_same_bits(x, want)
    whole = own.clone()
    dist.reduce_scatter_tensor(x := whole.chunk(size)[rank], whole)
    assert_same_bits(x, want.chunk(size)[rank])
    dist.reduce_scatter(x := torch.empty([1, 0, 203][rank]), list(own.split([1, 0, 203])))
    assert_same_bits(x, want.split([1, 0, 203])[rank])
    dist.all_reduce(x := own[:40].to_sparse())
    assert_same_bits(x.to_dense(), want[:40])


def traffic_does_not_grow_with_the_ranks(rank, size):
    sent, send = [], dist.ProcessGroup.alltoall_base

    def counted(group, into, x, counts_in, counts_out, options):
        sent.append(sum(counts_out) - counts_out[rank])
        return send(group, into, x, counts_in, counts_out, options)

    length = 50 * size
    whole = torch.arange(length).float()
    with short_pieces(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist.ProcessGroup, "alltoall_base", counted)
        dist.all_reduce(x := whole * (rank + 1))
    assert sum(sent) == 2 * length * (size - 1) // size
    assert_same_bits(x, whole * (size * (size + 1) // 2))


def a_group_of_one_follows_the_contract(rank, size):
    alone, own = dist.new_subgroups(1)[0], inputs(size, F32)[rank]
    for op in (ReduceOp.SUM, ReduceOp.MAX):
        dist.all_reduce(x := own.clone(), op, alone)
        assert_same_bits(x, expected([own], op))


def other_spellings_are_exact(rank, size):
    rows, world = inputs(size, F32, 2), dist.group.WORLD
    own, want, mean = rows[rank], expected(rows), expected(rows, ReduceOp.AVG)
    assert_same_bits(functional.all_reduce(own, "avg", world).wait(), mean)
    part = functional.reduce_scatter_tensor(own, "sum", 0, world).wait()
    assert_same_bits(part, want.chunk(size)[rank])
    assert_same_bits(functional.all_gather_tensor(part, 0, world).wait(), want)
    parts = functional.all_reduce_coalesced(list(own.chunk(2)), "sum", world)
    assert_same_bits(torch.cat(parts), want)
    parts = functional.reduce_scatter_tensor_coalesced([own, own], "avg", [0, 0], world)
    assert_same_bits(parts[1].wait(), mean.chunk(size)[rank])
    dist.all_reduce_coalesced(parts := list(own.clone().chunk(3)), async_op=True).wait()
    assert_same_bits(torch.cat(parts), want)
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.reduce(x := own.clone(), 2, ReduceOp.AVG, pair)
        assert_same_bits(x, expected(rows[::2], ReduceOp.AVG) if rank == 2 else own)
        for dtype in FLOATS:
            two = inputs(size, dtype)[::2]
            dist.all_reduce(x := two[rank // 2].clone(), group=pair)
            assert_same_bits(x, expected(two))


def async_calls_return_at_once(rank, size):
    rows = inputs(size, F32, 3)
    tensors, signal = [rows[rank].clone() for _ in range(4)], torch.zeros(1)
    if rank:  # the others begin only after rank 0's calls have returned
        dist.recv(signal, 0)
    works = [dist.all_reduce(x, async_op=True) for x in tensors]
    if rank == 0:
        assert not works[0].is_completed()
        with pytest.raises(RuntimeError, match="timed out"):
            works[0].wait(datetime.timedelta(milliseconds=1))
        for other in range(1, size):
            dist.send(signal, other)
    dist.broadcast(x := rows[rank].clone(), 1)
    assert_same_bits(x, rows[1])
    assert_same_bits(works[3].get_future().wait()[0], expected(rows))
    for work, x in zip(works[::-1], tensors[::-1], strict=True):
        assert work.wait(datetime.timedelta(seconds=60)) and work.is_completed()
        assert_same_bits(x, expected(rows))


def moving_data_is_untouched(rank, size):
    rows = inputs(size, F32, 4)
    own, got = rows[rank], [torch.empty(204) for _ in rows]
    dist.all_gather(got, own)
    assert_same_bits(torch.stack(got), torch.stack(rows))
    dist.all_to_all_single(x := torch.empty(204), own)
    assert_same_bits(x, torch.cat([row.chunk(size)[rank] for row in rows]))
    dist.scatter(x, rows if rank == 0 else None, 0)
    assert_same_bits(x, own)
    dist.gather(own, got if rank == 0 else None, 0)
    dist.all_gather_object(objects := [None] * size, rank / 2)
    assert objects == [r / 2 for r in range(size)]
    dist.all_reduce(x := torch.tensor([rank + 1]), ReduceOp.PRODUCT)
    assert x.item() == math.factorial(size)
    dist.barrier()
    dist.monitored_barrier()


def the_rest_is_refused(rank, size):
    with pytest.raises(samebits.UnsupportedOpError, match=r"c10d::allreduce_.*ReduceOp.PRODUCT"):
        dist.all_reduce(torch.ones(2), ReduceOp.PRODUCT)
    with pytest.raises(samebits.UnsupportedOpError, match="float8_e5m2"):
        dist.all_reduce(torch.empty(2, dtype=torch.float8_e5m2))
    with pytest.raises(RuntimeError, match="one for each rank"):
        dist.reduce_scatter_tensor(torch.empty(2), torch.ones(5))
    with samebits.stock():
        dist.all_reduce(x := torch.full((2,), 2.0), ReduceOp.PRODUCT)
        dist.all_reduce(zero := torch.tensor([-0.0]))
    assert x.tolist() == [2**size] * 2
    assert_same_bits(zero, torch.tensor([-0.0]))


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(7, 33), nn.Tanh(), nn.Linear(33, 20), nn.Tanh(), nn.Linear(20, 3)
    )


def gradients(model, rank):
    model.zero_grad()
    model(oracle.data(rank, 5, 7)).square().sum().backward()
    return [x.grad for x in model.parameters()]


def ddp_sums_exactly_in_any_buckets(rank, size):
    local = zip(*(gradients(network(), r) for r in range(size)), strict=True)
    want = [expected([x * (1 / size) for x in grads]) for grads in local]
    flags = "find_unused_parameters", "static_graph", "gradient_as_bucket_view"
    for options in ({}, {"bucket_cap_mb": 1e-4}, *({flag: True} for flag in flags)):
        ddp = DistributedDataParallel(network(), **options)
        for _ in range(2):  # the buckets are rebuilt after the first step
            for got, wanted in zip(gradients(ddp, rank), want, strict=True):
                assert_same_bits(got, wanted)


def ddp_takes_hooks_and_uneven_inputs(rank, size):
    def power():
        return powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=1)

    for state, hook in (
        (None, default_hooks.fp16_compress_hook),
        (power(), powerSGD_hook.powerSGD_hook),
    ):
        ddp = DistributedDataParallel(network())
        ddp.register_comm_hook(state, hook)
        for _ in range(3):
            samebits.distributed.check(gradients(ddp, rank))
    ddp = DistributedDataParallel(network())
    with ddp.join(divide_by_initial_world_size=False):
        for _ in range(1 + (rank == 0)):
            got = gradients(ddp, rank)
    if rank == 0:
        assert_same_bits(got[0], gradients(network(), 0)[0])


def fsdp_averages_exactly(rank, size):
    local = zip(*(gradients(network(), r) for r in range(size)), strict=True)
    model = network()
    fully_shard(model[2])
    for got, grads in zip(gradients(fully_shard(model), rank), local, strict=True):
        assert_same_bits(got.full_tensor(), expected(grads, ReduceOp.AVG))
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    torch.optim.AdamW(model.parameters()).step()
    samebits.distributed.check([x.full_tensor() for x in model.parameters()])


def contract_versions_must_agree(rank, size):
    group = dist.new_group()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("samebits.contract.CONTRACT_VERSION", 1 + (rank == 2))
        with pytest.raises(RuntimeError, match=r"contract versions.*rank 0 has 1, rank 2 has 2"):
            dist.all_reduce(torch.ones(1), group=group)
        with pytest.raises(RuntimeError, match=r"contract versions.*rank 0 has 1, rank 2 has 2"):
            samebits.distributed.check(0)


def lose_a_rank(rank, size):
    ddp = DistributedDataParallel(network())
    gradients(ddp, rank), gradients(ddp, rank)
    loss = ddp(torch.ones(1, 7)).sum()
    dist.barrier()
    if rank == 1:
        os._exit(1)
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(9), async_op=True).wait()
    with pytest.raises(RuntimeError):
        dist.all_reduce(torch.ones(9))
    with pytest.raises(RuntimeError):
        loss.backward()
    return "raised"


CHECKS = [
    reductions_are_exact,
    any_shape_and_layout_will_do,
    traffic_does_not_grow_with_the_ranks,
    a_group_of_one_follows_the_contract,
    other_spellings_are_exact,
    async_calls_return_at_once,
    moving_data_is_untouched,
    the_rest_is_refused,
    ddp_sums_exactly_in_any_buckets,
    ddp_takes_hooks_and_uneven_inputs,
    fsdp_averages_exactly,
    contract_versions_must_agree,
]
