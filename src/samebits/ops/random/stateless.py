"""The draws of `torch.func._random`, which are functions of a key tensor.

A key is a seed and an offset. Its words are the Philox blocks of that seed, from that offset on.
PyTorch cannot be the judge of bad input here: before 2.14 it has no kernels for the CPU.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from samebits.ops.define.declare import random, require_safe
from samebits.ops.random.keys import require_float
from samebits.primitives.dtypes import round_number, working_dtype
from samebits.primitives.elementwise import Formula, Operand, cast
from samebits.primitives.expression import Value, cos, fma, log, narrow, sin, sqrt
from samebits.primitives.random import blocks

_DIGITS = {torch.float64: 53, torch.float32: 24, torch.float16: 11, torch.bfloat16: 8}

random.composed("_philox_uniform", "As `_philox_uniform_`.")
random.composed("_philox_normal", "As `_philox_normal_`.")


def _signed(key: Tensor) -> Tensor:
    require_safe(key.dtype is torch.uint64, f"a key must have dtype uint64, but has {key.dtype}")
    require_safe(
        key.shape[-1:] == (2,), f"a key must have shape (*batch, 2), not {list(key.shape)}"
    )
    return key.view(torch.int64)


@random("_philox_key_split")
def split(key: Tensor, count: int) -> Tensor:
    """Key i is block i of the key's words."""
    require_safe(count > 0, f"the number of keys must be positive, but is {count}")
    return blocks(_signed(key), count).movedim(-2, 0).contiguous().view(torch.uint64)


@random("_philox_key_fold_in", "_philox_key_fold_in.Tensor")
def fold_in(key: Tensor, data: int | Tensor) -> Tensor:
    """Block `data` of the key's words."""
    if isinstance(data, Tensor):
        require_safe(
            data.dtype is torch.uint64 and data.numel() == 1, "expected one uint64 to fold in"
        )
        data = data.view(torch.int64).reshape(())
    moved = _signed(key).clone()
    moved[..., 1].add_(data)
    return blocks(moved, 1).squeeze(-2).view(torch.uint64)


def _drawn(x: Tensor, key: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """Values of x's shape. `transform` maps a row of 32-bit words for each key to its values.

    A key serves the last dimensions, along which the batch of keys has size 1, in logical order.
    """
    require_safe(x.is_floating_point(), f"expected a floating-point result, but got {x.dtype}")
    require_float(x)
    keys = _signed(key)
    require_safe(key.ndim in (1, x.ndim + 1), "a batch of keys needs the dimensions of the result")
    fits = all(size in (1, wanted) for size, wanted in zip(key.shape[:-1], x.shape, strict=False))
    require_safe(fits, f"keys of shape {list(key.shape)} do not broadcast to {list(x.shape)}")
    own = max((d + 1 for d, size in enumerate(key.shape[:-1]) if size != 1), default=0)
    keys = keys.reshape(*key.shape[:own], 2).expand(*x.shape[:own], 2)
    length, per_block = math.prod(x.shape[own:]), 2 if x.dtype is torch.float64 else 4
    words = blocks(keys, -(-length // per_block)).flatten(-2).view(torch.int32)
    return transform(words)[..., :length].reshape(x.shape)


@Formula
def _between(n: Value, low: Value, high: Value, *, digits: int) -> Value:
    return fma(n * 2.0**-digits, narrow(high - low), low)


@random("_philox_uniform_", "_philox_uniform_.Tensor")
def uniform_(x: Tensor, key: Tensor, low: Operand = 0.0, high: Operand = 1.0) -> Tensor:
    """fma(u, high - low, low), where u takes as many low bits of a word as the dtype has."""

    def integers(words: Tensor) -> Tensor:
        if x.dtype is torch.float64:  # the first word of a pair is the high one
            words = torch.stack([words[..., 1::2], words[..., ::2]], -1).view(torch.int64)[..., 0]
        return words.bitwise_and_(2 ** _DIGITS[x.dtype] - 1)

    def bound(value: Operand) -> Operand:
        if not isinstance(value, Tensor):
            return round_number(value, x.dtype)
        require_safe(value.is_floating_point(), "a bound must be a floating-point tensor")
        return cast(value, x.dtype, torch.empty_like(value, dtype=x.dtype)).expand(x.shape)

    n = _drawn(x, key, integers)
    kernel = _between.given(digits=_DIGITS[x.dtype])
    values = kernel(n, bound(low), bound(high), dtype=x.dtype, out=x)
    return x if values is x else x.copy_(values)


@Formula
def _box_muller(mean: Value, std: Value, *words: Value) -> tuple[Value, Value]:
    if len(words) == 2:
        u, v = (fma(word, 2.0**-32, 2.0**-33) for word in words)
    else:
        u, v = (fma(words[i], 2.0**-32, words[i + 1] * 2.0**-64 + 2.0**-65) for i in (0, 2))
    radius, angle = sqrt(-2 * log(u)), math.tau * v
    return fma(radius * cos(angle), std, mean), fma(radius * sin(angle), std, mean)


@random("_philox_normal_")
def normal_(x: Tensor, key: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """fma(z, std, mean), for z from stock's Box-Muller transform, with each step exact."""

    def normals(words: Tensor) -> Tensor:
        dtype, count = working_dtype(x.dtype), 4 if x.dtype is torch.float64 else 2
        columns = cast(words.view(torch.uint32), dtype).view(-1, count).unbind(1)
        pairs = _box_muller(mean, std, *columns, dtype=(dtype, dtype))
        return torch.stack(pairs, 1).view(*words.shape[:-1], 2 * words.shape[-1] // count)

    return x.copy_(_drawn(x, key, normals))
