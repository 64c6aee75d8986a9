"""The calls on which a device has to give the CPU's bits before it runs formulas.

`trials` are for the device as a whole, and `trials_of` for each compiled form.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives import expression as e
from samebits.primitives.cuda.formulas.stages import BINARY, Staged
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.expression import Value
from samebits.primitives.program import compile_formula

Trial = tuple[str, tuple[Any, ...]]

F32, F64, BF16, F16 = FLOATS
_INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16]
_INTEGERS += [torch.uint32, torch.int32, torch.uint64, torch.int64]
_NUMBER, _REPEATED, _PACKED, _STRIDED = range(4)  # Access, in csrc/cuda/formulas/layout.h

# Ends of the ranges and their roots, ties of the narrow dtypes and their neighbours, and arguments
# that tier 1 cannot decide. The last is so near a tie of exp that only MPFR can.
_SIZES = [0, 5e-324, 1e-310, 1e-160, 1e-45, 1e-39, 1e-20, 2**-24, 2**-30, 0.5, 1, 1 + 2**-24]
_SIZES += [1 + 2**-8, 1 + 2**-8 + 2**-40, 1 + 2**-11, 1 + 2**-11 + 2**-40, 2.5, math.pi, 88.7]
_SIZES += [103.5, 745, 65520, 2.0**31, 2.0**63, 3.4e38, 1.7e308, math.inf, math.nan, 2**-53]
_VALUE_COUNT = 2 * len(_SIZES) + 16


def _call(formula: Callable[..., Any], *operands: Any, dtype: Any, dim: int | None = None) -> Trial:
    code = compile_formula(formula, len(operands))
    return "run_program", (code, operands, dtype, None, dim, False)


def _waves(count: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    """Ordinary values. Integers wrap, so that they have every length and sign."""
    steps = (torch.arange(count, device="cpu") + 7919 * seed) ** 2 * 40503 % 1000003 - 500001
    if dtype in FLOATS:
        return (steps.double() * (math.pi / 500001)).to(dtype)
    words = steps * 0x10C6F5A3B2D1 >> steps % 64
    return (words % 2 if dtype is torch.bool else words).to(dtype)


def _values(dtype: torch.dtype, positions: Tensor | slice = slice(None)) -> Tensor:
    if dtype in FLOATS:
        sizes = torch.tensor(_SIZES, dtype=F64, device="cpu")
        return torch.cat([sizes, -sizes, _waves(16, F64)])[positions].to(dtype)
    tie = 2**60 + 2**36  # of float32
    ends = torch.tensor([0, 1, -1, 2**63 - 1, -(2**63), tie, tie + 1, -tie - 1], device="cpu")
    return torch.cat([ends, _waves(_VALUE_COUNT - 8, torch.int64)])[positions].to(dtype)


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


def _hard_rows(length: int, dtype: torch.dtype) -> Tensor:
    """Rows that each later tier has to decide, with their terms in different threads."""
    half = torch.finfo(F64 if dtype is F64 else F32).eps / 2
    levels = [2**120, 2**60, 1]  # too far apart for a double-double
    terms = [[1, half], [1, half, 2**-120], [*levels, 2**-60, *(-x for x in levels)]]
    terms += [[-0.0], [3e38, 3e38, -3e38], [math.inf, 1], [math.inf, -math.inf], [math.nan]]
    rows = torch.zeros(len(terms), length, dtype=F64, device="cpu")
    for row, values in zip(rows, terms, strict=True):
        row[:: min(length // 7, 33)][: len(values)] = row.new_tensor([*map(float, values)])
    return rows.to(dtype)


def _rows(length: int, dtype: torch.dtype) -> Tensor:
    return torch.cat([_waves(3 * length, dtype).view(3, -1), _hard_rows(length, dtype)])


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
    yield _call(_functions(["cbrt"]), _values(F32), 0, dtype=F32)  # many questions for MPFR
    nudges = torch.tensor([[-1.0], [0.0], [1.0]], dtype=F32, device="cpu") * 2**-40
    for dtype in BF16, F16:
        yield _call(e.fma, nudges, 2.0**-30, _values(F32), dtype=dtype)
    cube = _waves(210, F32).view(2, 3, 5, 7)
    yield _call(lambda x, y: x - y, cube, cube.view(7, 5, 3, 2).permute(3, 2, 1, 0), dtype=F32)
    beside_one = 1 + torch.arange(-8, 8, dtype=F64, device="cpu") * 2**-52  # near ties of rsqrt
    yield _call(e.rsqrt, beside_one, dtype=F64)
    for dtype, other in itertools.product((F32, F64), _INTEGERS):
        yield _call(lambda x: x, _values(dtype), dtype=other)
        yield _call(lambda x, y: x * y, _values(other), 1.0, dtype=dtype)
    for dtype, length in itertools.product((F32, F64), (7, 40, 600)):
        x = _rows(length, dtype)
        yield _call(_row_steps, x, _waves(length, dtype), dtype=dtype, dim=1)
    # These are large enough to be compiled.
    x = _waves(1 << 19, F32)
    x[:_VALUE_COUNT] = _values(F32)
    yield _call(
        lambda x, y: e.fma(e.tanh(x), y, e.log(abs(x))),
        x.view(-1, 64),
        _waves(64, BF16),
        dtype=BF16,
    )
    x = _rows(6000, F32)
    yield _call(_row_steps, x, _waves(6000, F32), dtype=F32, dim=1)


def _all_pairs(dtypes: Sequence[torch.dtype], rows: int, length: int) -> list[Tensor]:
    """Each hard value beside each of the next operand's, and then `rows` of ordinary ones."""
    down, across = torch.arange(_VALUE_COUNT, device="cpu"), torch.arange(length, device="cpu")
    found = []
    for i, dtype in enumerate(dtypes):
        hard = _values(dtype, ((i + 1) * down[:, None] + across) % _VALUE_COUNT)
        found.append(torch.cat([hard, _waves(rows * length, dtype, i).view(rows, length)]))
    return found


def _hard_in_turn(dtypes: Sequence[torch.dtype], length: int) -> list[Tensor]:
    """Ordinary rows, and then hard ones for each operand, while the others are 1."""
    blocks = [[_waves(3 * length, dtype, i).view(3, -1) for i, dtype in enumerate(dtypes)]]
    for i, dtype in enumerate(dtypes):
        if dtype in FLOATS:
            hard = _hard_rows(length, dtype)
            blocks.append([torch.ones_like(hard, dtype=other) for other in dtypes])
            blocks[-1][i] = hard
    return [torch.cat(column) for column in zip(*blocks, strict=True)]


def _laid_out(x: Tensor, access: int) -> Tensor:
    """With gaps between the rows, so that they cannot be joined."""
    if access == _REPEATED:
        return x[:, :1].expand(x.shape)
    (rows, length), step = x.shape, 1 if access == _PACKED else 2
    return x.new_zeros(rows, step * length + 8)[:, : step * length : step].copy_(x)


def trials_of(
    code: bytes, program: Staged, kinds: Sequence[tuple[int, int]]
) -> Iterator[tuple[Any, ...]]:
    """Arguments of `run_program` whose tensors have these kinds, which settle the pack's width."""
    by_code = {cpu.native.dtype_code(dtype): dtype for dtype in (*FLOATS, *_INTEGERS)}
    named = [(by_code[dtype], access) for dtype, access in kinds]
    reads, writes = named[: program.operand_count], named[program.operand_count :]
    read = [dtype for dtype, access in reads if access != _NUMBER]
    written = tuple(dtype for dtype, _ in writes)
    numbers = [0.3 + 0.7 * i for i in range(len(reads))]
    if not read:
        yield code, tuple(numbers), written, None, None, program.wide
        return
    if program.has_rows:  # several in a warp, and too long for one pass of a block
        cases = [_hard_in_turn(read, length) for length in (16, 2056)]
    else:  # tier 1 leaves about one value in 10^4 undecided, and MPFR is slow
        cases = [_all_pairs(read, 8 if program.needs_mpfr else 800, 80)]
    for case in cases:
        (rows, length), tensors = case[0].shape, iter(case)
        operands = tuple(
            number if access == _NUMBER else _laid_out(next(tensors), access)
            for number, (_, access) in zip(numbers, reads, strict=True)
        )
        outs = tuple(
            _laid_out(torch.ones(rows, 1 if per_row else length, dtype=dtype, device="cpu"), access)
            for (dtype, access), per_row in zip(writes, program.results_per_row, strict=True)
        )
        yield code, operands, written, outs, 1 if program.has_rows else None, program.wide
