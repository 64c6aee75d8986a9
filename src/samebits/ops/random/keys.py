"""Where a sampler meets the `torch.Generator`."""

import threading

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import require
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS

_BLOCK = 1 << 12  # keys
_MOST_KEYS = 1 << 32
_KEPT_BLOCKS = 64
_lock = threading.Lock()
_blocks: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
"""By seed and number, some blocks of a CPU generator's keys, each with its state after them."""


def _draw(count: tuple[int, ...], generator: Generator | None) -> Tensor:
    words = torch.empty(count, dtype=torch.int64, device="cpu")
    return words.random_(-(2**63), None, generator=generator)


def _block(seed: int, number: int) -> Tensor:
    if (seed, number) not in _blocks:
        twin = Generator("cpu").manual_seed(seed)
        known = max((n for s, n in _blocks if s == seed and n < number), default=-1)
        if known >= 0:
            twin.set_state(_blocks[seed, known][1])
        for _ in range(known, number):
            keys = _draw((_BLOCK,), twin)
        _blocks[seed, number] = keys, twin.get_state()
        if len(_blocks) > _KEPT_BLOCKS:
            del _blocks[next(iter(_blocks))]
    return _blocks[seed, number][0]


def _next_of_cuda(generator: Generator) -> Tensor:
    """Its state is a seed and an offset. At offset 4n it gives key n of a CPU's with that seed."""
    with _lock:
        position = generator.get_offset() // 4
        if position >= _MOST_KEYS:
            raise NotImplementedError("a CUDA generator whose offset is 2^34 or more: seed it anew")
        key = _block(generator.initial_seed(), position // _BLOCK)[position % _BLOCK]
        generator.set_offset(4 * (position + 1))
        return key


def next_key(generator: Generator | None = None) -> int:
    """The next 64 bits of a generator's raw stream: all that one call of a sampler consumes.

    Call it below autograd, where no transform or dispatch mode is left to see the draw.
    """
    with bypass():
        if generator is None or generator.device.type != "cuda":
            return int(_draw((), generator)) % 2**64
        return int(_next_of_cuda(generator)) % 2**64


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
