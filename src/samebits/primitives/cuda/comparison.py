"""Runs a kernel's trials on a device and on the CPU, and compares the bits."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.interface import Unavailable
from samebits.primitives.via_cpu.transfer import CPU, copied

Kernel = Callable[..., Any]


def obstacle(
    name: str, kernel: Kernel, trials: Iterable[tuple[Any, ...]], device: torch.device
) -> str | None:
    """Why `kernel` may not stand for the CPU's function `name`. Other troubles are raised."""
    with bypass(), torch.no_grad():
        # A device that has failed before, or that may not be waited for just now, raises here.
        copied(copied(torch.zeros(1, device=CPU), device), CPU)
        try:
            runtime.driver()
            agreed = [_agrees(getattr(cpu.native, name), kernel, args, device) for args in trials]
        except (torch.OutOfMemoryError, MemoryError):
            raise
        except Unavailable as error:
            return str(error)
        except Exception as error:
            return f"{name} failed its self-test with {type(error).__name__}: {error}"
    return f"{name} failed its self-test" if False in agreed or True not in agreed else None


def _agrees(
    native: Kernel, kernel: Kernel, args: tuple[Any, ...], device: torch.device
) -> bool | None:
    here, there = copied(args, CPU), copied(args, device)
    wanted, got = native(*here), kernel(*there)
    if got is runtime.NO_KERNEL:
        return None
    return _same((wanted, here), copied((got, there), CPU))


def _same(a: Any, b: Any) -> bool:
    """Whether two nests of CPU tensors and plain values have the same bits, all NaNs being one."""
    if isinstance(a, (list, tuple)):
        return isinstance(b, (list, tuple)) and len(a) == len(b) and all(map(_same, a, b))
    if not isinstance(a, Tensor):
        return a is b or (not isinstance(b, Tensor) and a == b)
    if not isinstance(b, Tensor) or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[a.element_size()]
    same = a.view(words) == b.view(words)
    return bool((same | (a.isnan() & b.isnan()) if a.is_floating_point() else same).all())
