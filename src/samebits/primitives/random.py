"""Random streams: an element's value is a function of a 64-bit key and its position alone.

docs/random.md defines them. A key has 2^64 independent streams, and a tensor takes the positions
0, 1, 2 and so on of one of them in row-major order, whatever its strides.
"""

import enum
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from samebits.primitives import backend
from samebits.primitives.bypass import bypass


class Distribution(enum.IntEnum):
    """A distribution, and what its parameters a and b mean."""

    UNIFORM = 0  # in [a, b)
    NORMAL = 1  # with mean a and deviation b
    EXPONENTIAL = 2  # with rate a
    CAUCHY = 3  # with median a and scale b
    BERNOULLI = 4  # 1 with probability a
    THRESHOLD = 5  # in (0, 1), exact in float64: BERNOULLI is 1 where this is below a


def _in_logical_order(out: Tensor, write: Callable[[Tensor], None]) -> Tensor:
    if out.is_contiguous() and out.data_ptr() % out.element_size() == 0:
        write(out)
        return out
    ordered = out.new_empty(out.shape)
    write(ordered)
    return out.copy_(ordered)


def fill(
    out: Tensor,
    key: int,
    distribution: Distribution,
    a: float = 0.0,
    b: float = 1.0,
    *,
    stream: int = 0,
    starts: Tensor | None = None,
) -> Tensor:
    """Draws every element of `out`, and returns it.

    Given the int64 tensor `starts`, `out` is as many rows of equal length, and each of them takes
    consecutive positions from its start on.
    """
    kernels = backend.of(out)
    return _in_logical_order(
        out, lambda x: kernels.draw(x, key, stream, distribution, a, b, starts)
    )


def fill_integers(out: Tensor, key: int, low: int, high: int) -> Tensor:
    """Equally likely integers in [low, high), which the integer dtype of `out` holds."""
    first, span = low % 2**64, (high - low) % 2**64
    kernels = backend.of(out)
    return _in_logical_order(out, lambda x: kernels.draw_integers(x, key, first, span))


def permutation(count: int, key: int, device: torch.device) -> Tensor:
    """The positions below `count`, in the order of their 64-bit words."""
    out = torch.empty(count, dtype=torch.int64, device=device)
    backend.of(out).draw_permutation(out, key)
    return out


def keep_mask(
    key: int, p: float, shape: Sequence[int], index: Sequence[slice], device: torch.device
) -> Tensor:
    """`mask[index]`, where `mask` is what dropout with probability p keeps of a tensor of `shape`.

    `index` has a slice of step 1 for each leading dimension. Only that part is computed.
    """
    whole = [slice(None)] * (len(shape) - len(index))
    parts = [range(size)[part] for size, part in zip(shape, [*index, *whole], strict=True)]
    if any(part.step != 1 for part in parts):
        raise ValueError("a slice of a dropout mask must have step 1")
    mask = torch.empty([len(part) for part in parts], dtype=torch.bool, device=device)
    if not mask.numel():
        return mask
    # Trailing dimensions that are taken whole join the last one that is not in a single row.
    last = max((d for d, part in enumerate(parts) if len(part) != shape[d]), default=0)
    with bypass():
        positions = None
        for d, part in enumerate(parts[: last + 1]):
            stride, count = math.prod(shape[d + 1 :]), len(part) if d < last else 1
            first = part.start * stride
            steps = torch.arange(first, first + count * stride, stride, device=device)
            positions = steps if positions is None else positions[..., None] + steps
    return fill(mask, key, Distribution.BERNOULLI, 1 - p, starts=positions)
