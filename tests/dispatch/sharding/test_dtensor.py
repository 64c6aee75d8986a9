"""DTensor against plain tensors, on real processes."""

import datetime
import functools

import pytest

from support.processes.alone import run_python
from support.processes.dtensor.checks import LONG, QUICK, lose_a_rank
from support.processes.ranks import launch, results_of, run_each


@functools.cache
def outcomes(size, checks):
    return launch(run_each, size, checks, timeout=datetime.timedelta(minutes=5))


@pytest.mark.parametrize("check", QUICK, ids=lambda check: check.__name__)
def test_on_three_ranks(check):
    assert results_of(check, outcomes(3, tuple(QUICK))) == [None] * 3


@pytest.mark.splits
@pytest.mark.parametrize("check", LONG, ids=lambda check: check.__name__)
@pytest.mark.parametrize("size", [2, 3, 4])
def test_at_length(size, check):
    assert results_of(check, outcomes(size, tuple(LONG))) == [None] * size


@pytest.mark.splits
def test_a_dead_rank_is_an_error_on_the_others():
    assert launch(lose_a_rank, 3) == ["raised", None, "raised"]


LATE_IMPORT = """
import sys, torch, samebits, torch.distributed as dist
samebits.enable()
torch.ones(3).sum()
assert "torch.distributed.tensor" not in sys.modules
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print(distribute_tensor(torch.ones(3), DeviceMesh("cpu", [0]), [Shard(0)]).sum().placements)
"""


def test_dtensor_is_imported_only_by_the_program():
    run = run_python(LATE_IMPORT, GLOO_SOCKET_IFNAME="lo")
    assert run.stdout == "(Replicate(),)\n", run.stderr
