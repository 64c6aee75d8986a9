"""Lets a primitive run on a device once it has given the CPU's bits there."""

import importlib
import importlib.util
import threading
import warnings
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.transfer import CPU, copied, tensors_in

_lock = threading.RLock()
_warned: set[str] = set()


class Primitive:
    """The function `name` of the module `family`, or else the CPU's on copies of the tensors.

    `writes` is the place of the argument that it writes.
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
        except runtime.Unavailable as error:  # a variant of a kernel is compiled when it is needed
            if self._writes is not None and _reads_what_it_writes(args, self._writes):
                raise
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
        if importlib.util.find_spec(self._family) is None:
            return f"{self.name} has no kernel"
        family = importlib.import_module(self._family)
        kernel = getattr(family, self.name)
        try:
            runtime.driver()
            with bypass(), torch.no_grad():
                trials = [args for name, args in family.trials() if name == self.name]
                agreed = [self._agrees(kernel, args, device) for args in trials]
        except (torch.OutOfMemoryError, MemoryError):
            raise  # no fault of the kernel's: the next call tries again
        except runtime.Unavailable as error:
            return str(error)
        except Exception as error:
            return f"{self.name} failed its self-test with {type(error).__name__}: {error}"
        if False in agreed or True not in agreed:
            return f"{self.name} failed its self-test"
        self._kernels[device] = kernel
        return None

    def _agrees(self, kernel: Any, args: tuple[Any, ...], device: torch.device) -> bool | None:
        here, there = copied(args, CPU), copied(args, device)
        wanted, got = getattr(cpu.native, self.name)(*here), kernel(*there)
        if got is runtime.NO_KERNEL:
            return None
        return _same((wanted, here), copied((got, there), CPU))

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
                first = next(tensors_in(result), None)
                is_result = first is not None and first is next(tensors_in(written), None)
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


def _reads_what_it_writes(args: tuple[Any, ...], place: int) -> bool:
    """If so, a call that failed half way cannot be run again."""
    written = {x.untyped_storage().data_ptr() for x in tensors_in(args[place])}
    read = tensors_in(args[:place] + args[place + 1 :])
    return any(x.untyped_storage().data_ptr() in written for x in read)


def _same(a: Any, b: Any) -> bool:
    """Whether two nests of CPU tensors and plain values have the same bits, all NaNs being one."""
    if isinstance(a, (list, tuple)):
        return isinstance(b, (list, tuple)) and len(a) == len(b) and all(map(_same, a, b))
    if not isinstance(a, Tensor):
        return a is b or (not isinstance(b, Tensor) and a == b)
    if not isinstance(b, Tensor) or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if not a.is_floating_point():
        return torch.equal(a, b)
    words = {2: torch.int16, 4: torch.int32, 8: torch.int64}[a.element_size()]
    return bool(((a.view(words) == b.view(words)) | (a.isnan() & b.isnan())).all())
