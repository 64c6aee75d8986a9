"""Recipes for the cases' inputs, which have the same bits on every machine and in every PyTorch.

Numbers come from SHAKE-128, and take only basic IEEE 754 steps in PyTorch's own CPU kernels. They
are truncated to the precision of their dtype, so that no cast rounds twice. Changing a recipe
changes the fingerprints of all the cases that use it.
"""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.bypass import bypass


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """Makes a value on the CPU, from the case's dtype and the argument's position."""

    make: Callable[[torch.dtype, int], Any]
    is_constant: bool = False  # no gradient is taken for it
    stays_on_cpu: bool = False

    def then(self, step: Callable[[Tensor], Any]) -> "Recipe":
        """The step may only move, select or negate values."""
        return dataclasses.replace(
            self, make=lambda dtype, position: step(self.make(dtype, position))
        )

    def of(self, dtype: torch.dtype) -> "Recipe":
        return dataclasses.replace(self, make=lambda _, position: self.make(dtype, position))

    def constant(self) -> "Recipe":
        return dataclasses.replace(self, is_constant=True)

    def variable(self) -> "Recipe":
        return dataclasses.replace(self, is_constant=False)

    def on_cpu(self) -> "Recipe":
        return dataclasses.replace(self, stays_on_cpu=True)


@functools.lru_cache(maxsize=1024)
def _made(recipe: Recipe, dtype: torch.dtype, position: int) -> Any:
    return recipe.make(dtype, position)


DTYPE = Recipe(lambda dtype, _: dtype)
DEVICE = Recipe(lambda *_: None)
GENERATOR = Recipe(lambda *_: None)


def _generator_for(device: torch.device) -> torch.Generator:
    try:
        return torch.Generator(device)
    except RuntimeError:  # not every device has generators
        return torch.Generator()


def prepare(recipe: Recipe, dtype: torch.dtype, position: int, device: torch.device) -> Any:
    """A new copy of the recipe's value, on the device."""
    if recipe is DEVICE:
        return device
    if recipe is GENERATOR:
        return _generator_for(device).manual_seed(2**40 + 7)
    with bypass():
        value = _made(recipe, dtype, position)
        if not isinstance(value, Tensor):
            return value
        value = value.clone()
    return value if recipe.stays_on_cpu else value.to(device)


def _words(count: int, *seed: object) -> Tensor:
    """Integers below 2^53."""
    stream = hashlib.shake_128(" ".join(map(str, seed)).encode()).digest(8 * count)
    return torch.frombuffer(bytearray(stream), dtype=torch.int64) & (2**53 - 1)


def _between(low: float, high: float, count: int, seed: int) -> Tensor:
    return _words(count, "between", low, high, seed).double() * ((high - low) / 2**53) + low


def _quarters(count: int, seed: int) -> Tensor:
    """From -4 to 4, with zeros of both signs: they tie, and their sums lie on midpoints."""
    words = _words(count, "quarters", seed)
    return (words % 17).double() * torch.where(words >> 52 == 1, -0.25, 0.25)


def _binades(dtype: torch.dtype) -> int:
    return math.frexp(torch.finfo(dtype).max)[1]


def _scattered(reach: int, count: int, seed: int) -> Tensor:
    """Sizes from 2^-reach to 2^reach, evenly in the exponent."""
    exponents = _words(count, "scattered", seed) % (2 * reach) + (1023 - reach)
    return _between(-2, 2, count, seed) * (exponents << 52).view(torch.float64)


def _edges(dtype: torch.dtype) -> Tensor:
    info = torch.finfo(dtype)
    ends = [
        math.inf,
        -math.inf,
        math.nan,
        info.max,
        -info.max,
        info.tiny,
        -3 * info.tiny * info.eps,
    ]
    return torch.tensor([0.0, -0.0, 1.0, -1.0, 2.0, 1 - info.eps / 2, *ends], dtype=torch.float64)


def _truncated(x: Tensor, dtype: torch.dtype) -> Tensor:
    if not dtype.is_floating_point:
        return x.nan_to_num().clamp(-100, 100).to(torch.int64).to(dtype)
    dropped = 51 + math.frexp(torch.finfo(dtype).eps)[1]
    return (x.view(torch.int64) >> dropped << dropped).view(torch.float64).to(dtype)


def _numbers(doubles: Callable[[torch.dtype, int], Tensor]) -> Recipe:
    """From a function of a real float dtype and a seed."""

    def make(dtype: torch.dtype, position: int) -> Tensor:
        if dtype.is_complex:
            real = dtype.to_real()
            return torch.complex(make(real, 2 * position), make(real, 2 * position + 1))
        return _truncated(
            doubles(dtype if dtype.is_floating_point else torch.float32, position), dtype
        )

    return Recipe(make)


@functools.cache
def uniform(*shape: int, low: float = -2, high: float = 2) -> Recipe:
    return _numbers(lambda _, seed: _between(low, high, math.prod(shape), seed).view(shape))


def positive(*shape: int) -> Recipe:
    return uniform(*shape, low=0.25, high=3)


def chances(*shape: int) -> Recipe:
    return uniform(*shape, low=0, high=1)


@functools.cache
def ties(*shape: int) -> Recipe:
    return _numbers(lambda _, seed: _quarters(math.prod(shape), seed).view(shape))


@functools.cache
def spiked(*shape: int) -> Recipe:
    """Ordinary values, of which the first is infinite, the second -0 and the last NaN."""

    def doubles(_: torch.dtype, seed: int) -> Tensor:
        x = _between(-2, 2, math.prod(shape), seed)
        x[0], x[1], x[-1] = math.inf, -0.0, math.nan
        return x.view(shape)

    return _numbers(doubles)


def _ordinary(dtype: torch.dtype, count: int, seed: int) -> Tensor:
    ranges = (-4, 4), (-4, 4), (-1, 1), (0, 1), (-30, 30)
    parts = [_between(low, high, count, 8 * seed + i) for i, (low, high) in enumerate(ranges)]
    return torch.cat([*parts, _quarters(count, seed), _scattered(_binades(dtype) - 2, count, seed)])


def _elements(dtype: torch.dtype, seed: int) -> Tensor:
    # 13 is prime, so any two operands meet in all pairs of the edges.
    i = torch.arange(13 * 13)
    return torch.cat([_edges(dtype)[(i // 13 + seed * i) % 13], _ordinary(dtype, 48, seed)])


ELEMENTS = _numbers(_elements)
"""505 operands of an elementwise op: special values, ties, and ordinary numbers of all sizes."""

FEW = _numbers(lambda dtype, seed: torch.cat([_edges(dtype).roll(seed), _ordinary(dtype, 5, seed)]))
"""48 such operands, for a function that is slow."""

PAIRS = ELEMENTS.then(lambda x: x[: 13 * 13 + 12])
"""181 of them: all pairs of the special values, and 12 ordinary numbers."""

TIED = uniform(4, 4).then(
    lambda x: torch.stack([x[0, :1].expand(4), *x[1:].triu()[:2], x[3], x[3]])
)
"""(5, 4): a row of equal values, one with a zero, and two that are the same."""


@functools.cache
def rows(length: int) -> Recipe:
    """(12, length): each row is a reduction's input, of another kind."""

    def doubles(dtype: torch.dtype, seed: int) -> Tensor:
        x = _between(-2, 2, 12 * length, seed).view(12, length)
        half, info = length // 2, torch.finfo(dtype)
        x[2] = x[2] * 8
        x[3] = x[3] + 50  # a mean far from zero
        x[4] = _quarters(length, seed)
        x[5] = _scattered(min(_binades(dtype) // 2 - 4, 40), length, seed)
        x[5, half : 2 * half - 1] = -x[5, : half - 1]  # all but the last terms cancel
        x[6] = -0.0
        x[7] = x[7] * info.tiny
        x[8] = x[8] * (info.max / 2)
        x[9, ::3] = -math.inf
        x[10, half] = math.inf
        x[11, half] = math.nan
        return x

    return _numbers(doubles)


@functools.cache
def integers(*shape: int, low: int = 0, high: int) -> Recipe:
    def make(_: torch.dtype, position: int) -> Tensor:
        return (_words(math.prod(shape), "integers", position) % (high - low) + low).view(shape)

    return Recipe(make)


def mask(*shape: int) -> Recipe:
    """Two in three are True."""
    return integers(*shape, high=3).then(lambda x: x > 0)


def signs(*shape: int) -> Recipe:
    return Recipe(
        lambda dtype, position: (2 * integers(*shape, high=2).make(dtype, position) - 1).to(dtype)
    )


def listed(values: Any, dtype: torch.dtype | None = torch.int64) -> Recipe:
    """Numbers that the dtype holds exactly. None stands for the case's dtype."""
    return Recipe(lambda own, _: torch.tensor(values, dtype=dtype or own), is_constant=True)


def blank(*shape: int) -> Recipe:
    """A destination."""
    return Recipe(lambda dtype, _: torch.zeros(shape, dtype=dtype), is_constant=True)


def sparse(*shape: int, layout: torch.layout = torch.sparse_coo) -> Recipe:
    """A COO tensor has about two entries for each position that it names, in no order."""

    def make(dtype: torch.dtype, position: int) -> Tensor:
        size = math.prod(shape)
        if layout is not torch.sparse_coo:
            stored = mask(*shape).make(dtype, position)
            return (
                uniform(*shape)
                .make(dtype, position)
                .masked_fill(stored, 0)
                .to_sparse(layout=layout)
            )
        positions = integers(size, high=size // 2).make(dtype, position) * 2
        indices = [positions // math.prod(shape[d + 1 :]) % n for d, n in enumerate(shape)]
        values = uniform(size, low=-1, high=1).make(dtype, position)
        return torch.sparse_coo_tensor(torch.stack(indices), values, shape, check_invariants=True)

    return Recipe(make)
