"""Lets a primitive run on a device once it has given the CPU's bits there."""

import importlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import comparison, runtime
from samebits.primitives.cuda.transfer import CPU, copied
from samebits.primitives.nests import tensors_in

_lock = threading.RLock()
_warned: set[str] = set()


class Primitive:
    """The function `name` of the module `family`, or else the CPU's on copies of the tensors.

    `writes` is the position of the argument that it writes.
    """

    def __init__(self, family: str, name: str, writes: int | None = None) -> None:
        self.name, self._family, self._writes = name, f"{__package__}.{family}", writes
        self._kernels: dict[torch.device, Any] = {}
        self.obstacles: dict[torch.device, str | None] = {}
        """For each device that was tried, why its calls go through the CPU."""

    def __call__(self, *args: Any) -> Any:
        device = _device_of(args)
        kernel = self._kernels.get(device)
        if kernel is None:
            if obstacle := self.obstacle(device):
                return self._through_cpu(args, device, obstacle)
            kernel = self._kernels[device]
        if self.name != "run_program":  # which takes a 0-dim CPU tensor by value
            args = tuple([x.to(device) if isinstance(x, Tensor) and x.is_cpu else x for x in args])
        try:
            result = kernel(*args)
        except runtime.Unavailable as error:
            # Some kernels are compiled when they are needed. A primitive writes to its operands
            # with one kernel at most, so they are still as they were.
            return self._through_cpu(args, device, str(error))
        if result is runtime.NO_KERNEL:
            return self._through_cpu(args, device, f"{self.name} has no kernel for some inputs")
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

    def _through_cpu(self, args: tuple[Any, ...], device: torch.device, obstacle: str) -> Any:
        if obstacle not in _warned:
            _warned.add(obstacle)
            warnings.warn(
                f"samebits computes through the CPU, with the same bits but slowly: {obstacle}. "
                "`samebits info` lists what runs on the device.",
                stacklevel=2,
            )
        with bypass(), torch.no_grad():
            copies = copied(args, CPU)
            result = getattr(cpu.native, self.name)(*copies)
            if self._writes is not None:
                targets, written = args[self._writes], copies[self._writes]
                first = next(iter(tensors_in(result)), None)
                is_result = first is not None and first is next(iter(tensors_in(written)), None)
                if is_result or self._writes == 0:  # elsewhere it is only a hint
                    for target, copy in zip(tensors_in(targets), tensors_in(written), strict=True):
                        target.copy_(copy)
                if is_result:
                    return targets
            return copied(result, device)


def _device_of(args: tuple[Any, ...]) -> torch.device:
    """The one device of the tensors. As in PyTorch, 0-dim CPU tensors may stand beside them."""
    devices = {x.device for x in tensors_in(args) if x.ndim or not x.is_cpu}
    if len(devices) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{' and '.join(sorted(map(str, devices)))}!"
        )
    return devices.pop()
