"""Runs the tests of devices without kernels of ours, in processes of their own."""

import re

import pytest
import torch

from support.processes.alone import TESTS, run_python

FOLDER = TESTS / "end_to_end" / "via_cpu"
PYTEST = "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
# PyTorch lets a device be written in Python from 2.10 on.
DEVICES = "lazy bare" if hasattr(torch._C, "_acc") else "lazy"

AS_ROCM = """
import torch
torch.version.hip = "7.0"
from support.cuda import simulated_cuda
simulated_cuda.install()
"""

ON_BARE = """
import runpy, sys
from torch.testing._internal import common_methods_invocations  # which probes the devices
from support.devices import bare
bare.install()
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def passed(devices, *options, before=""):
    run = run_python(before + PYTEST, "-q", str(FOLDER), *options, VIA_CPU=devices)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-4000:]
    return int(re.search(r"(\d+) passed", run.stdout)[1])


def test_ops_trainings_and_receipts():
    assert passed(DEVICES) > 25 * len(DEVICES.split())


@pytest.mark.via_cpu
@pytest.mark.parametrize("device", DEVICES.split())
def test_all_golden_fingerprints(device):
    assert passed(device, "-m", "via_cpu") == 1


@pytest.mark.via_cpu
@pytest.mark.skipif("bare" not in DEVICES, reason="this PyTorch has no devices written in Python")
def test_operators_against_the_cpu():
    tool = str(TESTS.parent / "tools" / "conformance")
    run = run_python(ON_BARE, tool, "--device=bare", "--samples=2")
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-4000:]
    assert re.search(r"float32: \d{3} ok \(100", run.stdout)


@pytest.mark.via_cpu
@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="CUDA is built in, and not simulated")
def test_rocm():
    """Like MPS, it has kernels for most ops, sparse ones too, and generators of its own."""
    assert passed("cuda", "-m", "", before=AS_ROCM) > 30
