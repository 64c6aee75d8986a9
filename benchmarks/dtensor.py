"""Times DTensor with samebits on beside stock's, and counts the bytes that each rank sends.

    python benchmarks/dtensor.py --ranks 2

It starts its own processes, of one thread each, on 127.0.0.1. With `--rounds 0` it only counts.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils._python_dispatch import TorchDispatchMode

import samebits
from distributed import best_times, launch

TOKENS, WIDTH, HIDDEN, CLASSES = 256, 1024, 4096, 16384


class Traffic(TorchDispatchMode):
    """What this rank sends. For stock's reductions and gathers, it is what a ring would."""

    sent = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        ranks, name = dist.get_world_size(), op.name()
        if name == "c10d::alltoall_base_":
            x, counts = args[1], args[4]
            self.sent += x.nbytes * (1 - counts[dist.get_rank()] / max(sum(counts), 1))
        elif name.startswith("_c10d_functional::"):
            share = (ranks - 1) / ranks
            factors = {"all_reduce": 2 * share, "reduce_scatter": share, "all_gather": ranks - 1}
            self.sent += sum(f * args[0].nbytes for key, f in factors.items() if key in name)
        return op(*args, **kwargs or {})


def sent_by(work):
    with Traffic() as traffic:
        work()
    most = torch.tensor(round(traffic.sent))
    dist.all_reduce(most, dist.ReduceOp.MAX)
    return most.item()


def row_parallel(mesh, dtype, tokens=TOKENS):
    layer = parallelize_module(nn.Linear(HIDDEN, WIDTH, dtype=dtype), mesh, RowwiseParallel())
    x = distribute_tensor(torch.randn(tokens, HIDDEN, dtype=dtype), mesh, [Shard(1)])
    return torch.no_grad()(lambda: layer(x).sum())


def mlp_step(mesh, dtype):
    model = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH)).to(dtype)
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    optimizer = torch.optim.AdamW(model.parameters())
    x = torch.randn(TOKENS, WIDTH, dtype=dtype, requires_grad=True)

    def step():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def parallel_loss(mesh, dtype):
    scores = distribute_tensor(torch.randn(TOKENS, CLASSES, dtype=dtype), mesh, [Shard(1)])
    target = torch.randint(CLASSES, (TOKENS,))

    def step():
        with loss_parallel():
            F.cross_entropy(scores.detach().requires_grad_(), target).backward()

    return step


CASES = {
    "row-parallel linear, float32": (row_parallel, torch.float32),
    "row-parallel linear, bfloat16": (row_parallel, torch.bfloat16),
    "row-parallel linear, float64": (row_parallel, torch.float64),
    "row-parallel linear, float32, one token": (row_parallel, torch.float32, 1),
    "MLP: backward, clipping, AdamW, float32": (mlp_step, torch.float32),
    "loss_parallel and its gradient, float32": (parallel_loss, torch.float32),
}


def measured(mesh, rounds, prepare, *options):
    """Milliseconds and kilobytes. Counting comes first, and so fills the caches."""
    torch.manual_seed(0)
    work = prepare(mesh, *options)
    sent = sent_by(work)
    return 1e3 * best_times([work], rounds)[0] if rounds else float("nan"), sent / 1e3


def run(rank, ranks, rounds):
    mesh = init_device_mesh("cpu", (ranks,))
    stock = [measured(mesh, rounds, *case) for case in CASES.values()]  # free of our kernels
    torch.manual_seed(0)
    samebits.enable()
    say = print if rank == 0 else lambda line: None
    say(f"{ranks} ranks, {samebits.info()['kernels']}, PyTorch {torch.__version__}")
    titles = "stock ms", "samebits ms", "times stock", "stock kB", "samebits kB", "times stock"
    say(f"{'work':42}" + "".join(f"{title:>13}" for title in titles))
    for (name, case), before in zip(CASES.items(), stock, strict=True):
        pairs = zip(before, measured(mesh, rounds, *case), strict=True)
        say(f"{name:42}" + "".join(f"{a:13.1f}{b:13.1f}{b / a:13.2f}" for a, b in pairs))


if __name__ == "__main__":
    launch(run, __doc__)
