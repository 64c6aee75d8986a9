"""Runs one of the CPU's primitives for tensors that are elsewhere."""

import dataclasses
import warnings
from typing import Any

import torch

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import tensors_in
from samebits.primitives.via_cpu.transfer import CPU, copied, device_of

_announced: set[str] = set()


def announce(cause: str) -> None:
    """Warns of the cost, once for each cause."""
    if cause not in _announced:
        _announced.add(cause)
        warnings.warn(
            f"samebits computes through the CPU, with the same bits but slowly: {cause}. "
            "`samebits info` lists what runs on the device.",
            stacklevel=3,
        )


@dataclasses.dataclass(frozen=True)
class Carried:
    name: str
    writes: int | None = None
    """The position of an argument that it always writes."""
    out: int | None = None
    """The position of an argument that it has written if it returns it."""

    def __call__(self, *args: Any) -> Any:
        device = device_of(args)
        with bypass(), torch.no_grad():
            copies = copied(args, CPU)
            result = getattr(cpu.native, self.name)(*copies)
            if self.writes is not None:
                _store(args[self.writes], copies[self.writes])
            if self.out is not None and _is_returned(copies[self.out], result):
                _store(args[self.out], copies[self.out])
                return args[self.out]
            return copied(result, device)


def _is_returned(out: Any, result: Any) -> bool:
    return any(a is b for a, b in zip(tensors_in(out), tensors_in(result), strict=False))


def _store(targets: Any, values: Any) -> None:
    for target, value in zip(tensors_in(targets), tensors_in(values), strict=True):
        target.copy_(value)
