"""Devices without kernels of ours. VIA_CPU names them, as in VIA_CPU=mps or VIA_CPU="lazy bare".

No device can be taken out of PyTorch again, so test_via_cpu.py gives these a process of their own.
"""

import functools
import os

import pytest
import torch

import samebits

DEVICES = os.environ.get("VIA_CPU", "").split()
collect_ignore_glob = [] if DEVICES else ["test_*.py"]


@functools.cache
def _install(name):
    """While samebits is on, as it is when `samebits run` starts a script."""
    if name == "lazy":
        from torch._lazy import ts_backend

        ts_backend.init()
    elif name == "bare":
        from support.devices import bare

        bare.install()


@pytest.fixture(params=DEVICES)
def device(request, on):
    samebits.enable()
    _install(request.param)
    return torch.empty(0, device=request.param).device


@pytest.fixture
def strided(device):
    if device.type == "lazy":
        pytest.skip("a lazy tensor has neither strides nor memory")
    return device


@pytest.fixture
def bare(device):
    if device.type != "bare":
        pytest.skip("looks inside the bare device")
    from support.devices import bare

    return bare
