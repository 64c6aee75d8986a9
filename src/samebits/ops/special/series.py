"""What the formulas of the special functions are built from."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.dtypes import scalar
from samebits.primitives.elementwise import cast, float_result_type, promoted
from samebits.primitives.expression import Value, as_value, fma


def horner(x: Value, coefficients: Sequence[Fraction]) -> Value:
    """The polynomial with these coefficients, from the constant one up, each rounded once."""
    *lower, top = map(float, coefficients)
    return functools.reduce(lambda total, c: fma(total, x, c), reversed(lower), as_value(top))


def in_float64(*operands: Any) -> tuple[list[Tensor], torch.dtype]:
    """The operands, promoted as usual and then widened, and the dtype of their result."""
    dtype = float_result_type(operands)
    if dtype.is_complex:
        raise NotImplementedError("a complex argument")
    like = next(x for x in operands if isinstance(x, Tensor))
    return [
        cast(x, torch.float64)
        if isinstance(x, Tensor)
        else like.new_full((), scalar(x, dtype), dtype=torch.float64)
        for x in promoted(operands, dtype)
    ], dtype
