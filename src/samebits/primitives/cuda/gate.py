"""Lets a primitive run on a device once it has given the CPU's bits there."""

import importlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import via_cpu
from samebits.primitives.cuda import comparison, runtime
from samebits.primitives.cuda.interface import Unavailable
from samebits.primitives.via_cpu.carried import announce
from samebits.primitives.via_cpu.transfer import device_of

_lock = threading.RLock()

residue_obstacles: dict[torch.device, str | None] = {}
"""For each device that was tried, why its matrix products do not start from residues."""


class Primitive:
    """The function `name` of the module `family`, or else that of `via_cpu`."""

    def __init__(self, family: str, name: str) -> None:
        self.name, self._family = name, f"{__package__}.{family}"
        self._carried = getattr(via_cpu, name)
        self._kernels: dict[torch.device, Any] = {}
        self.obstacles: dict[torch.device, str | None] = {}
        """For each device that was tried, why its calls go through the CPU."""

    def __call__(self, *args: Any) -> Any:
        device = device_of(args)
        kernel = self._kernels.get(device)
        if kernel is None:
            if obstacle := self.obstacle(device):
                return self._through_cpu(args, obstacle)
            kernel = self._kernels[device]
        if self.name != "run_program":  # which takes a 0-dim CPU tensor by value
            args = tuple([x.to(device) if isinstance(x, Tensor) and x.is_cpu else x for x in args])
        try:
            result = kernel(*args)
        except Unavailable as error:
            # Some kernels are compiled when they are needed. A primitive writes to its operands
            # with one kernel at most, so they are still as they were.
            return self._through_cpu(args, str(error))
        if result is runtime.NO_KERNEL:
            return self._through_cpu(args, f"{self.name} has no kernel for some inputs")
        return result

    def obstacle(self, device: torch.device) -> str | None:
        """What keeps this primitive off the device. The first call runs its self-test."""
        with _lock:
            if device not in self.obstacles:
                self.obstacles[device] = self._self_test(device)
            return self.obstacles[device]

    def _self_test(self, device: torch.device) -> str | None:
        family = importlib.import_module(self._family)
        kernel = getattr(family, self.name)

        def trials() -> Iterator[tuple[Any, ...]]:
            yield from (args for name, args in family.trials() if name == self.name)

        obstacle = comparison.obstacle(self.name, kernel, trials(), device)
        if obstacle is None:
            self._kernels[device] = kernel
        return obstacle

    def _through_cpu(self, args: tuple[Any, ...], obstacle: str) -> Any:
        announce(obstacle)
        return self._carried(*args)


def residues_pass(
    device: torch.device,
    product: comparison.Kernel,
    trials: Callable[[], Iterable[tuple[Any, ...]]],
) -> bool:
    """Whether `product` gives the bits of the CPU's `matmul`. The first call finds out."""
    with _lock:
        if device not in residue_obstacles:
            found = comparison.obstacle("matmul", product, trials(), device)
            residue_obstacles[device] = found
            if found:
                warnings.warn(
                    f"samebits keeps matrix products on {device} in float64, with the same bits "
                    f"but slowly: from residues, {found}.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return residue_obstacles[device] is None
