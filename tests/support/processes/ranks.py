"""Runs a function in real processes that talk over 127.0.0.1."""

import datetime
import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

import samebits
from support.processes.alone import run_python

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_WAIT_POLICY": "PASSIVE"}
TIMEOUT = datetime.timedelta(seconds=60)

# Ranks are forked from a process that has imported PyTorch, and has started no thread.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch._dynamo", "torch.distributed.fsdp", "pytest"])


def _rank(function, arguments, rank, size, folder, prepare, timeout):
    if prepare:
        prepare()
    kernels = samebits.info()["available_kernels"]
    os.environ.update(LOOPBACK, SAMEBITS_KERNELS=kernels[-1 - rank % len(kernels)])
    torch.set_num_threads(1 + (rank == 1))
    address = f"file://{folder}/store"
    dist.init_process_group("gloo", address, timeout=timeout, rank=rank, world_size=size)
    samebits.enable()
    try:
        outcome = function(rank, size, *arguments), None
    except BaseException:
        outcome = None, traceback.format_exc()
    (folder / str(rank)).write_bytes(pickle.dumps(outcome))


def launch(function, size, *arguments, prepare=None, timeout=TIMEOUT, context=_context):
    """What function(rank, size, *arguments) gives on each rank, or None where the rank died.

    The ranks differ in their kernels and threads. Each calls `prepare` before anything else.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, deadline = Path(name), time.monotonic() + 4 * timeout.total_seconds()
        processes = [
            context.Process(
                target=_rank, args=(function, arguments, rank, size, folder, prepare, timeout)
            )
            for rank in range(size)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
        if stuck := [process for process in processes if process.is_alive()]:
            for process in stuck:
                process.kill()
            raise TimeoutError(f"{len(stuck)} ranks did not end")
        files = [folder / str(rank) for rank in range(size)]
        outcomes = [pickle.loads(f.read_bytes()) if f.exists() else (None, None) for f in files]
    assert not (errors := [error for _, error in outcomes if error]), "\n".join(errors)
    return [result for result, _ in outcomes]


def forked(module, folder, *arguments):
    """What a module's `main` finds, in a fresh Python from which it forks its ranks.

    So they share the import of transformers, which takes longer than their work.
    """
    code = f"from support.processes.{module} import main; main(*{(str(folder), *arguments)})"
    run = run_python(code, OMP_NUM_THREADS="1", HF_HUB_DISABLE_TELEMETRY="1", **LOOPBACK)
    assert run.returncode == 0, run.stderr
    return pickle.loads((folder / "found").read_bytes())


def run_each(rank, size, checks):
    """For each check, its result or its failure: many checks share one set of processes."""
    outcomes = {}
    for check in checks:
        try:
            outcomes[check.__name__] = check(rank, size), None
        except BaseException:
            outcomes[check.__name__] = None, f"rank {rank}: {traceback.format_exc()}"
    return outcomes


def results_of(check, outcomes):
    results, errors = zip(*(own[check.__name__] for own in outcomes), strict=True)
    if any(errors):
        raise AssertionError("\n".join(filter(None, errors)))
    return list(results)
