"""Times exact collectives against gloo's, and an invariant training step against DDP's.

    python benchmarks/distributed.py --ranks 2

It starts its own processes, of one thread each, on 127.0.0.1.
"""

import argparse
import contextlib
import copy
import datetime
import os
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

import samebits

MICRO_BATCHES_PER_RANK = 4


def best_times(works, rounds):
    """For each work, the shortest of its turns, from one barrier to the next."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            dist.barrier()
            start = time.perf_counter()
            work()
            dist.barrier()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def all_reduce():
    x = torch.randn(16 << 20, generator=torch.Generator().manual_seed(dist.get_rank()))
    y = x.clone()

    def stock():
        with samebits.stock():
            dist.all_reduce(y)

    return stock, lambda: dist.all_reduce(x)


def stock_reduction(_, bucket):
    """DDP's own reduction, by gloo, so that only the model's kernels are samebits'."""
    with samebits.stock():
        work = dist.all_reduce(bucket.buffer().div_(dist.get_world_size()), async_op=True)
    return work.get_future().then(lambda done: done.value()[0])


def training_step(exact_ddp):
    torch.manual_seed(0)
    layers = (nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4))
    model = nn.Sequential(*layers)
    ranks = dist.get_world_size()
    batch = torch.randn(MICRO_BATCHES_PER_RANK * ranks, 2, 64, 256)

    def with_ddp(hook):
        ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
        if hook:
            ddp.register_comm_hook(None, hook)
        optimizer, share = torch.optim.AdamW(ddp.parameters()), batch[dist.get_rank() :: ranks]

        def step():
            optimizer.zero_grad()
            for i, x in enumerate(share, 1):
                with ddp.no_sync() if i < len(share) else contextlib.nullcontext():
                    (ddp(x).square().mean() / len(share)).backward()
            optimizer.step()

        return step

    optimizer = torch.optim.AdamW(model.parameters())

    def invariant():
        optimizer.zero_grad()
        samebits.distributed.backward(model, lambda x: model(x).square().mean(), batch)
        optimizer.step()

    return with_ddp(stock_reduction), with_ddp(None) if exact_ddp else invariant


def run(rank, ranks, rounds):
    samebits.enable()
    say = print if rank == 0 else lambda line: None
    say(f"{ranks} ranks, {samebits.info()['kernels']}, PyTorch {torch.__version__}")
    say(f"{'work':48}{'stock ms':>10}{'samebits ms':>13}{'times stock':>13}{'target':>8}")
    for name, target, prepare in (
        ("all-reduce of 64 MB", 2, all_reduce),
        ("training step, DDP with exact collectives", 1.5, lambda: training_step(True)),
        ("training step, samebits.distributed.backward", 1.5, lambda: training_step(False)),
    ):
        stock, ours = best_times(prepare(), rounds)
        ratio = f"{ours / stock:13.2f}{target:8}{' missed' * (ours / stock > target)}"
        say(f"{name:48}{1e3 * stock:10.1f}{1e3 * ours:13.1f}{ratio}")


def in_group(rank, work, ranks, port, rounds):
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=5)
    store = dist.TCPStore("127.0.0.1", port, timeout=timeout)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
    work(rank, ranks, rounds)
    dist.destroy_process_group()


def launch(work, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    server = dist.TCPStore("127.0.0.1", 0, is_master=True)
    mp.spawn(in_group, (work, options.ranks, server.port, options.rounds), nprocs=options.ranks)


if __name__ == "__main__":
    launch(run, __doc__)
