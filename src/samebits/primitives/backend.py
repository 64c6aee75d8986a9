"""What a device's kernels provide, and which of them each device gets.

A new backend is a package beside `cpu`, `cuda` and `via_cpu`, and a row of `_WITH_KERNELS`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from samebits.primitives import cpu, cuda, via_cpu
from samebits.primitives.via_cpu.transfer import CPU


class Backend(Protocol):
    """Every backend gives the same bits. Arguments are positional, as the CPU's are native.

    The modules beside this one, such as `sums` and `fourier`, document the primitives.
    """

    def run_program(
        self,
        code: bytes,
        operands: tuple[Tensor | float, ...],
        dtypes: torch.dtype | tuple[torch.dtype, ...] | None,
        outs: Tensor | tuple[Tensor, ...] | None,
        dim: int | None,
        wide: bool,
        /,
    ) -> Tensor | tuple[Tensor, ...] | cpu.Declined: ...

    def total(
        self,
        x: Tensor,
        dims: Sequence[int],
        keepdim: bool,
        dtype: torch.dtype | None,
        divisor: int | Tensor,
        /,
    ) -> Tensor: ...

    def dot(
        self,
        a: Tensor,
        b: Tensor,
        dims: Sequence[int],
        keepdim: bool,
        dtype: torch.dtype | None,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        divisor: int | Tensor,
        present: Tensor | None,
        out: Tensor | None,
        /,
    ) -> Tensor: ...

    def matmul(
        self,
        a: Tensor,
        b: Tensor,
        dtype: torch.dtype | None,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        present: Tensor | None,
        out: Tensor | None,
        /,
    ) -> Tensor: ...

    def norm(
        self,
        x: Tensor,
        dims: Sequence[int],
        order: float,
        keepdim: bool,
        dtype: torch.dtype | None,
        /,
    ) -> Tensor: ...

    def variance(
        self,
        x: Tensor,
        dims: Sequence[int],
        correction: float,
        root: bool,
        keepdim: bool,
        dtype: torch.dtype | None,
        /,
    ) -> Tensor: ...

    def running_total(self, x: Tensor, dim: int, dtype: torch.dtype | None, /) -> Tensor: ...

    def scatter_total(
        self,
        base: Tensor,
        dim: int,
        index: Tensor,
        source: Tensor,
        rows: Tensor | None,
        weights: Tensor | None,
        alpha: float,
        divisor: Tensor | None,
        dtype: torch.dtype | None,
        /,
    ) -> Tensor: ...

    def fourier(
        self,
        x: Tensor,
        dims: list[int],
        kind: int,
        length: int,
        divisor: float,
        roots: Callable[[int], Tensor],
        /,
    ) -> Tensor: ...

    def running_product(
        self, x: Tensor, dim: int, dtype: torch.dtype, is_complex: bool, only_last: bool, /
    ) -> Tensor: ...

    def running_product_gradient(self, grad: Tensor, x: Tensor, dim: int, /) -> Tensor: ...

    def recurrence(
        self, cell: int, sizes: list[int], reverse: bool, dtype: torch.dtype, /, *rest: Any
    ) -> tuple[Tensor, ...]: ...

    def recurrence_gradient(
        self, cell: int, sizes: list[int], reverse: bool, dtype: torch.dtype, /, *rest: Any
    ) -> tuple[Tensor, ...]: ...

    def add_at(
        self, target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float, /
    ) -> bool: ...

    def draw(
        self,
        out: Tensor,
        key: int,
        stream: int,
        distribution: int,
        p: float,
        starts: Tensor | None,
        /,
    ) -> None: ...

    def philox_blocks(self, out: Tensor, keys: Tensor, /) -> None: ...

    def linalg(
        self, routine: str, operands: tuple[Tensor, ...], options: tuple[float, ...], /
    ) -> tuple[Tensor, ...]: ...

    def accumulate(
        self, planes: list[Tensor], length: int, terms: Tensor, where: int | Tensor, /
    ) -> tuple[Tensor, Tensor] | None: ...


# ROCm's devices are called "cuda" too.
_WITH_KERNELS: dict[str, Backend] = {} if torch.version.hip else {"cuda": cuda}

DEVICE_TYPES = ("cpu", *_WITH_KERNELS)
"""Those with kernels of ours. All others compute through the CPU."""


@functools.cache
def _of_device(device: torch.device) -> Backend:
    return _WITH_KERNELS.get(device.type, via_cpu)


def of(x: Tensor) -> Backend:
    return cpu.native if x.is_cpu else _of_device(x.device)


def working_device(device: torch.device) -> torch.device:
    """Where the working values for a device are kept. One without our kernels may lack float64."""
    return device if device.type in (*DEVICE_TYPES, "meta") else CPU


def for_widening(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors where float64 values can be made from them, by a step that autograd follows.

    Widen each just once: the gradients of several uses would meet at the copy, and so add in
    another order than on the CPU. Beside a tensor that is wide already, and gets no cast, all stay.
    """
    if any(x.dtype.to_real() is torch.float64 and not x.is_cpu for x in tensors):
        return tensors
    return tuple([x if x.is_cpu else x.to(working_device(x.device)) for x in tensors])
