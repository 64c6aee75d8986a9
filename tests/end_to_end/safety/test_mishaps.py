"""Running out of memory and Ctrl-C raise, and leave samebits usable."""

import _thread
import json
import os
import platform
import signal
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from samebits.dispatch.core import stock_errors
from samebits.primitives.bypass import bypass
from support.processes import mishaps


def happenings(kind, **environment):
    command = [sys.executable, mishaps.__file__, kind]
    options = {"stdout": subprocess.PIPE, "timeout": 300, "check": True}
    return json.loads(subprocess.run(command, env=os.environ | environment, **options).stdout)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="steers glibc's allocator")
def test_each_kernel_raises_when_its_memory_is_denied():
    # One heap for all threads, which keeps no room in reserve.
    found = happenings("starve", MALLOC_ARENA_MAX="1", MALLOC_MMAP_THRESHOLD_="16384")
    assert [name for name, (errors, is_right) in found.items() if not (errors and is_right)] == []
    in_pytorch = {name for name, (errors, _) in found.items() if "MemoryError" not in errors}
    assert in_pytorch <= {"attention", "convolution"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_ctrl_c_interrupts_each_long_computation():
    assert [name for name, went_well in happenings("interrupt").items() if not went_well] == []


def test_ctrl_c_at_the_end_of_a_bypass_leaves_samebits_on(on):
    """Python looks for no signal after an operator, such as `==`, but at the next call."""

    class Interrupted:
        __neg__ = staticmethod(_thread.interrupt_main)

    def last_step(x):
        with bypass():
            return -x

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            last_step(Interrupted())
    finally:
        signal.signal(signal.SIGINT, before)
    assert torch.tensor([2.0**100, 1.0, -(2.0**100)]).cumsum(0)[-1] == 1


def huge(*shape, dtype=torch.float32):
    return torch.zeros(1, dtype=dtype).expand(shape)


def test_pytorchs_kernel_is_not_tried_once_memory_has_run_out(on, monkeypatch):
    asked_stock = []
    monkeypatch.setattr(stock_errors, "raise_as_stock", lambda *args: asked_stock.append(args))
    with pytest.raises(RuntimeError, match="memory"):
        huge(2**47).exp()
    assert not asked_stock
    with pytest.raises(RuntimeError):
        huge(2, 3).mm(huge(2, 3))
    assert asked_stock


ABSURD = {
    "result": lambda n: huge(n).exp(),
    "broadcast": lambda n: huge(n, 1) * huge(1, n),
    "row": lambda n: huge(1, n).logsumexp(1),
    "softmax": lambda n: huge(n).softmax(0),
    "layer_norm": lambda n: F.layer_norm(huge(n), [n]),
    "product": lambda n: huge(n, 1) @ huge(1, n),
    "scan": lambda n: huge(n).cumsum(0),
    "scatter": lambda n: huge(9999).index_add(0, huge(n, dtype=torch.int64), huge(n)),
    "draw": lambda n: torch.randn(n),
    "permutation": lambda n: torch.randperm(n),
    "range": lambda n: torch.linspace(0, 1, n),
    "sort": lambda n: huge(n).sort(),
    "resize": lambda n: F.interpolate(huge(1, 1, 2), n, mode="linear"),
    "transform": lambda n: torch.fft.fft(huge(2), n),
}


@pytest.mark.parametrize("call", ABSURD.values(), ids=ABSURD)
@pytest.mark.parametrize("size", [2**47, 2**60, 2**62 + 1])
def test_an_absurd_size_raises(on, call, size):
    with pytest.raises((MemoryError, RuntimeError)):
        call(size)
