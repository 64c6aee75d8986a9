"""Where a sampler meets the `torch.Generator`."""

import torch
from torch import Generator, Tensor

from samebits.ops.declare import bypass, require
from samebits.primitives.dtypes import FLOATS


def next_key(generator: Generator | None = None) -> int:
    """The next 64 bits of a generator's raw stream: all that one call of a sampler consumes.

    Call it below autograd, where no transform or dispatch mode is left to see the draw.
    """
    with bypass():
        word = torch.empty((), dtype=torch.int64, device="cpu")
        return int(word.random_(-(2**63), None, generator=generator)) % 2**64


def key_to_fill(x: Tensor, generator: Generator | None) -> int:
    """The key for a draw into x, which is first checked."""
    require(
        x.is_contiguous() or all(s or n == 1 for n, s in zip(x.shape, x.stride(), strict=True)),
        "more than one element of the written-to tensor refers to a single memory location",
    )
    return next_key(generator)


def require_float(x: Tensor) -> None:
    if x.dtype not in FLOATS:
        require(x.is_floating_point(), f"expected a floating-point tensor, but got {x.dtype}")
        raise NotImplementedError(str(x.dtype))
