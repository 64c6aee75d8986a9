"""Runs a formula over tensors in one pass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import backend, cpu
from samebits.primitives.cpu import Declined
from samebits.primitives.dtypes import HALVES, is_integral, result_type
from samebits.primitives.nests import tensors_in
from samebits.primitives.program import compile_formula

Operand = Tensor | float
Dtypes = torch.dtype | tuple[torch.dtype, ...] | None

_ELSEWHERE = Declined.ELSEWHERE  # a global is found sooner than a member


class Formula:
    """A function of `expression.Value`s, callable on tensors and numbers, which broadcast.

    It works in float32, or in float64 if it is `wide` or its first result is float64, and rounds
    each result once at the end. Number operands are rounded to float32 unless that result is
    float64; numbers written in the formula are rounded to the working precision.
    """

    def __init__(self, formula: Callable[..., Any], *, wide: bool = False) -> None:
        self.formula, self.wide = formula, wide
        self._programs: dict[int, bytes] = {}
        self.given = functools.lru_cache(maxsize=256, typed=True)(self._given)

    def _given(self, **options: Any) -> Formula:
        """The kernel with some of its formula's keyword arguments fixed."""
        return Formula(functools.partial(self.formula, **options), wide=self.wide)

    def program(self, operand_count: int) -> bytes:
        if operand_count not in self._programs:
            self._programs[operand_count] = compile_formula(self.formula, operand_count)
        return self._programs[operand_count]

    def __call__(
        self, *operands: Operand, dtype: Dtypes = None, out: Any = None, dim: Any = None
    ) -> Any:
        """The result, or a tuple of them; by default of the promoted dtype, or the default float.

        Row steps reduce along `dim`, which a result per row keeps with size 1. On the CPU it
        may be a tuple of the last dimensions, such as (-2, -1). `out` is a hint: it is written and
        returned if it has the results' shapes and dtypes.
        """
        result = self.without_promotion(operands, out, dtype, dim)
        if type(result) is Declined:
            dtype = float_result_type(operands)
            return self.without_promotion(tuple(promoted(operands, dtype)), out, dtype, dim)
        return result

    def without_promotion(
        self, operands: tuple[Operand, ...], out: Any, dtype: Dtypes = None, dim: Any = None
    ) -> Tensor | tuple[Tensor, ...] | Declined:
        """The same, given `dtype` or one float dtype. Else it declines, as MIXED or INTEGERS."""
        program = self._programs.get(len(operands)) or self.program(len(operands))
        result = cpu.native.run_program(program, operands, dtype, out, dim, self.wide)
        if result is _ELSEWHERE:
            away = next(x for x in tensors_in((operands, out)) if not x.is_cpu)
            return backend.of(away).run_program(program, operands, dtype, out, dim, self.wide)
        return result


def wide_formula(formula: Callable[..., Any]) -> Formula:
    return Formula(formula, wide=True)


def float_result_type(operands: tuple[Any, ...]) -> torch.dtype:
    dtype = result_type(operands)
    return torch.get_default_dtype() if is_integral(dtype) else dtype


def promoted(operands: tuple[Any, ...], dtype: torch.dtype) -> list[Any]:
    """Rounds the tensors that `dtype` cannot hold: to it, or to float32 if they are 0-dim."""

    def promote(x: Any) -> Any:
        if not isinstance(x, Tensor) or dtype is torch.float64 or x.dtype in (dtype, torch.bool):
            return x
        if x.ndim == 0:
            return cast(x, torch.float32) if x.element_size() > 2 else x
        return cast(x, dtype) if is_integral(x.dtype) else x

    return [promote(x) for x in operands]


identity, _wide_identity = Formula(lambda x: x), wide_formula(lambda x: x)


def sticky(x: Tensor) -> Tensor:
    """64-bit integers that fit a double and round to 16 bits or 8 as the given ones do."""
    bits = x.view(torch.int64)
    is_long = bits >> 53 != (bits >> 63 if x.dtype is torch.int64 else 0)
    return torch.where(is_long & (bits & 2047 != 0), bits & -2048 | 2048, bits).view(x.dtype)


def cast(x: Tensor, dtype: torch.dtype, out: Tensor | None = None) -> Tensor:
    """x rounded once to a float dtype, or a float x truncated and saturated to an integer one."""
    if x.dtype is dtype and out is None:
        return x
    if dtype in HALVES and x.dtype in (torch.int64, torch.uint64):
        x = sticky(x)
    is_long = x.element_size() >= 4 and x.dtype is not torch.float32
    return (_wide_identity if is_long and dtype in HALVES else identity)(x, dtype=dtype, out=out)
