"""The keys of Philox streams, which dropout and the rejection samplers take from a generator."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import require
from samebits.ops.random import generators, samples
from samebits.primitives import twister
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.random import Distribution, fill


def next_key(generator: Generator | None = None, *, name: str = "this draw") -> int:
    """The next 64 bits of a generator's raw stream: all that one call of such a sampler takes."""
    keys: list[int] = []
    generators.advance(samples.source_without_rows(name, generator), twister.key, keys)
    return keys[0]


def fill_coins(x: Tensor, p: float, generator: Generator | None = None) -> Tensor:
    """1 with probability p, by logical position. Returns x."""
    generators.require_distinct(x)
    for own, (part,) in samples.parts(samples.source_of(x.shape, generator), x):
        fill(part, next_key(own), Distribution.BERNOULLI, p)
    return x


def with_key(sample: Callable[..., Tensor], generator: Generator | None, *inputs: Tensor) -> Tensor:
    """`sample(key, *inputs)`, for the whole of inputs of one shape, or for each sample's row."""
    parts = samples.parts(samples.source_of(inputs[0].shape, generator), *inputs)
    results = [sample(next_key(own), *tensors) for own, tensors in parts]
    return results[0] if len(results) == 1 else torch.cat(results)


def require_float(x: Tensor) -> None:
    if x.dtype not in FLOATS:
        require(x.is_floating_point(), f"expected a floating-point tensor, but got {x.dtype}")
        raise NotImplementedError(str(x.dtype))
