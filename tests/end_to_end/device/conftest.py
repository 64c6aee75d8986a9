"""These tests need a CUDA device: a real one, or that of support.cuda.simulated_cuda."""

import contextlib
import warnings

import pytest
import torch

from support.cuda import simulated_cuda


@pytest.fixture(autouse=True)
def _needs_a_gpu(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip(
            "no CUDA device: `make test-gpu` runs it on one, and `make test-cuda` simulated"
        )


@pytest.fixture
def simulation():
    if not simulated_cuda.is_installed:
        pytest.skip("looks inside the simulated device")
    return simulated_cuda


@contextlib.contextmanager
def _real_waits():
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = (w for w in caught if "called a synchronizing" in str(w.message))
    found += [f"{w.filename}:{w.lineno}" for w in waits]


@contextlib.contextmanager
def _simulated_waits():
    with simulated_cuda.kernels.logged() as log:
        yield log.waits


@pytest.fixture
def waits():
    """A context manager, which lists the places where the host has waited for the device."""
    return _simulated_waits if simulated_cuda.is_installed else _real_waits


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
