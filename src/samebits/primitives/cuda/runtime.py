"""What the kernels' Python code needs: modules to launch, memory, and facts about the device."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.primitives.cuda.interface import Driver, Launcher, Properties, Unavailable

NO_KERNEL = object()
"""A primitive returns this, before it writes anything, to send a call through the CPU."""


@functools.cache
def driver() -> Driver:
    try:
        from samebits.primitives.cuda.nvidia import Nvidia
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"the module {error.name} is missing; install samebits with its extra, samebits[cuda]"
        ) from error
    return Nvidia()


class Module:
    """CUDA C++ text, which is compiled when one of its kernels is first launched."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._launchers: dict[tuple[str, torch.device], Launcher] = {}

    def launch(
        self, name: str, device: torch.device, blocks: int, threads: int, parameters: bytes
    ) -> None:
        """Queues a kernel on the device's current stream. `parameters` is its one argument."""
        launcher = self._launchers.get((name, device))
        if launcher is None:
            launcher = self._launchers[name, device] = driver().kernel(self.source, name, device)
        if blocks:
            launcher(blocks, threads, parameters)


def properties(device: torch.device) -> Properties:
    return driver().properties(device)


def empty(
    sizes: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    strides: Sequence[int] | None = None,
) -> Tensor:
    if strides is None:
        return torch.empty(sizes, dtype=dtype, device=device)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)
