"""Integer arithmetic in which PyTorch's kernels divide the smallest integer by -1.

The quotient does not fit. x86 traps, which ends the process; here it wraps, as every other integer
overflow does. Dtypes of fewer than 32 bits are divided as int32, and so wrap already.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import FAST_PATHS, Defer, fast_paths, require, unchecked, untouched
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import result_type
from samebits.primitives.fast_paths import INTEGER_DIVISION

_TRAPPING = (torch.int32, torch.int64)


def dividing(integer: Callable[..., Tensor]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a division of floats, which leaves integers to PyTorch's op `integer`."""

    def decorate(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def op(x: Any, y: Any, *, out: Tensor | None = None) -> Any:
            try:
                return real(x, y, out=out)
            except NotImplementedError:
                if not _may_trap(x, y):
                    raise
            # x / -1 is -x / 1, and the remainder is 0 either way.
            a, b = _as_tensors(x, y, result_type((x, y)))
            operands = torch.where(b == -1, -a, a), torch.where(b == -1, 1, b)
            return _stored(lambda: integer(*operands), x, out)

        return fast_paths(FAST_PATHS[real][0], INTEGER_DIVISION)(op)

    return decorate


def _stored(compute: Callable[[], Tensor], x: Any, out: Tensor | None) -> Tensor:
    """Judges bad input and the destination here, since PyTorch's kernel must not see the call."""
    try:
        result = compute()
        fits = out is None or out is not x or out.shape == result.shape
        require(fits, "the result does not fit in place")
        return result if out is None else torch.add(result, 0, out=out)
    except RuntimeError as error:
        raise unchecked(str(error)) from None


def _may_trap(x: Any, y: Any) -> bool:
    """Whether a divisor is -1 in the promoted dtype, to which a wider one wraps."""
    if not isinstance(y, Tensor):
        return isinstance(y, int) and (y + 1) % 2**32 == 0 and result_type((x, y)) in _TRAPPING
    dtype = y.dtype if getattr(x, "dtype", None) is y.dtype else result_type((x, y))
    if dtype not in _TRAPPING or not y.numel():
        return False
    with bypass():
        y = y if y.dtype is dtype else y.to(dtype)
        return y.min().item() < 0 and bool((y == -1).any())


def _as_tensors(x: Any, y: Any, dtype: torch.dtype) -> list[Tensor]:
    device = max((v for v in (x, y) if isinstance(v, Tensor)), key=lambda v: not v.is_cpu).device
    with bypass():
        return [torch.as_tensor(v).to(device, dtype) for v in (x, y)]


def _with_smallest(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """The promoted operands and where either is the smallest integer, if that is anywhere."""
    dtype = result_type((x, y))
    if dtype not in _TRAPPING:
        return None
    x, y = _as_tensors(x, y, dtype)
    with bypass():
        smallest = (x == torch.iinfo(dtype).min) | (y == torch.iinfo(dtype).min)
        return (x, y, smallest) if smallest.any() else None


@untouched("gcd")
def gcd(x: Tensor, y: Tensor, *, out: Tensor | None = None) -> Tensor | Defer:
    """The greatest common divisor, which wraps if it is the size of the smallest integer."""
    if (found := _with_smallest(x, y)) is None:
        return Defer()
    a, b, smallest = found
    lowest_bit = (a | b) & -(a | b)
    others = torch.gcd(torch.where(smallest, 0, a), torch.where(smallest, 0, b))
    return _stored(lambda: torch.where(smallest, lowest_bit, others), x, out)


@untouched("lcm")
def lcm(x: Tensor, y: Tensor, *, out: Tensor | None = None) -> Tensor | Defer:
    """|x / gcd(x, y) * y|, each step of which wraps."""
    if (found := _with_smallest(x, y)) is None:
        return Defer()
    a, b, _ = found
    divisor = torch.gcd(a, b)
    return _stored(lambda: (a // torch.where(divisor == 0, 1, divisor) * b).abs(), x, out)
