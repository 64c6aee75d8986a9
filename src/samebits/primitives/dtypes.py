"""Type promotion, and the rounding of scalars."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, torch.float64, *HALVES)


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The precision in which a formula with results of `dtype` works."""
    return torch.float32 if dtype in HALVES else dtype


def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _number_dtype(number: complex) -> torch.dtype:
    if isinstance(number, int):
        return torch.bool if isinstance(number, bool) else torch.int64
    default = torch.get_default_dtype()
    return default if isinstance(number, float) else torch.promote_types(default, torch.complex64)


def result_type(operands: Iterable[Any]) -> torch.dtype:
    """PyTorch's promotion: 0-dim tensors, and then numbers, count only in a higher category."""
    ranks: dict[int, torch.dtype] = {}
    for x in operands:
        rank, dtype = (
            (int(x.ndim == 0), x.dtype) if isinstance(x, Tensor) else (2, _number_dtype(x))
        )
        ranks[rank] = torch.promote_types(ranks.get(rank, dtype), dtype)
    result = ranks.pop(max(ranks))
    for _, dtype in sorted(ranks.items(), reverse=True):
        if _category(result) <= _category(dtype):
            result = dtype
        elif dtype.is_floating_point:
            result = torch.promote_types(dtype, torch.complex32)
    return result


def round_number(number: float, dtype: torch.dtype) -> float:
    """An integer or a float rounded once, to nearest even, to a float dtype."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    info = torch.finfo(dtype)
    numerator, denominator = abs(number).as_integer_ratio()
    scale = denominator.bit_length() - 1
    binade = max(numerator.bit_length() - scale, math.frexp(info.smallest_normal)[1])
    dropped = max(binade + math.frexp(info.eps)[1] - 2 + scale, 0)
    kept, rest = divmod(numerator, 1 << dropped)
    kept += 2 * rest + kept % 2 > 1 << dropped
    size = kept * math.ldexp(1, dropped - scale)
    return math.copysign(size if size <= info.max else math.inf, number)


def scalar(number: float, dtype: torch.dtype) -> float:
    """A scalar argument as the contract reads it: in float32, unless the result is float64."""
    if isinstance(number, complex):
        raise NotImplementedError("a complex number")
    return float(number) if number in (0, 1) else round_number(number, working_dtype(dtype))
