"""The calls on which a device has to give the CPU's bits before it runs formulas."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives import expression as e
from samebits.primitives.cuda.formulas.stages import BINARY
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.expression import Value
from samebits.primitives.program import compile_formula

Trial = tuple[str, tuple[Any, ...]]

F32, F64, BF16, F16 = FLOATS
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

# Ends of the ranges, ties of the narrow dtypes, and arguments that tier 1 cannot decide. The last
# is so near a tie of exp that only MPFR can.
_SIZES = [0, 5e-324, 1e-310, 1e-45, 1e-39, 6e-8, 2**-30, 0.5, 1, 1 + 2**-8, 1 + 2**-11, 2.5]
_SIZES += [math.pi, 88.7, 103.5, 745, 65520, 2.0**31, 2.0**63, 3.4e38, 1.7e308, math.inf]
_SIZES += [math.nan, 2**-53]


def _call(formula: Callable[..., Any], *operands: Any, dtype: Any, dim: int | None = None) -> Trial:
    code = compile_formula(formula, len(operands))
    return "run_program", (code, operands, dtype, None, dim, False)


def _waves(count: int, dtype: torch.dtype) -> Tensor:
    steps = torch.arange(count, device="cpu") * 2654435761 % 1000003 - 500001
    return (steps.double() * (math.pi / 500001)).to(dtype)


def _values(dtype: torch.dtype) -> Tensor:
    sizes = torch.tensor(_SIZES, dtype=F64, device="cpu").to(dtype)
    return torch.cat([sizes, -sizes, _waves(16, dtype)])


def _functions(names: list[str]) -> Callable[[Value, Value], tuple[Value, ...]]:
    return lambda x, y: tuple(
        e.function(f, x, y) if f in BINARY else e.function(f, x) for f in names
    )


_STEPS: list[Callable[[Value, Value], tuple[Value, ...]]] = [
    lambda x, y: (x + y, x - y, x * y - x, x / y),
    lambda x, y: (e.fma(x, y, x), e.fmod(x, y), e.sqrt(abs(-x)), e.copysign(x, y)),
    lambda x, y: (e.minimum(x, y), e.maximum(x, y), e.floor(x), e.nearest(e.narrow(x * 1.1))),
    lambda x, y: (x < y, x <= y, x == y, e.where(x != y, x, 0.1)),
]


def _rows(length: int, dtype: torch.dtype) -> Tensor:
    """Ordinary rows, and those that each later tier has to decide."""
    half = torch.finfo(dtype).eps / 2
    starts = [[1, half], [1, half, 2**-120], [2**120, 2**50, 1, -(2**120), 2**-60, -(2**50)]]
    starts += [[-0.0], [3e38, 3e38, -3e38], [math.inf, 1], [math.inf, -math.inf], [math.nan]]
    rows = [[*map(float, row), *[0.0] * (length - len(row))] for row in starts]
    return torch.cat(
        [_waves(3 * length, dtype).view(3, -1), torch.tensor(rows, dtype=dtype, device="cpu")]
    )


def _row_steps(x: Value, y: Value) -> tuple[Value, ...]:
    return e.row_sum(x), e.row_mean(x, y), e.exp(x - e.row_max(x)) / e.row_sum(y, y)


def trials() -> Iterator[Trial]:
    names = cpu.native.functions
    for dtype in FLOATS:
        x = _values(dtype)
        for formula in _STEPS:
            yield _call(formula, x[:, None], x, dtype=dtype)
        for first in range(0, names.index("cbrt"), 4):
            yield _call(_functions(names[first : first + 4]), x, x.roll(5), dtype=dtype)
        for dtypes in (FLOATS, (F64, F32, BF16, F16)):
            yield _call(lambda x: (x, x, x, x), x, dtype=dtypes)
    beside_one = 1 + torch.arange(-8, 8, dtype=F64, device="cpu") * 2**-52  # near ties of rsqrt
    yield _call(e.rsqrt, beside_one, dtype=F64)
    for dtype, other in itertools.product((F32, F64), _INTEGERS):
        yield _call(lambda x: x, _values(dtype), dtype=other)
        yield _call(lambda x, y: x * y, (_waves(64, F64) ** 33).long().to(other), 0.1, dtype=dtype)
    for dtype, length in itertools.product((F32, F64), (7, 150)):
        x = _rows(length, dtype)
        yield _call(_row_steps, x, _waves(length, dtype), dtype=dtype, dim=1)
    # These are large enough to be compiled.
    x = _waves(1 << 19, F32)
    x[:64] = _values(F32)
    yield _call(
        lambda x, y: e.fma(e.tanh(x), y, e.log(abs(x))), x.view(-1, 64), _values(BF16), dtype=BF16
    )
    x = _rows(6000, F32)
    yield _call(_row_steps, x, _waves(6000, F32), dtype=F32, dim=1)
