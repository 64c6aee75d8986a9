"""Native routines that take a whole call on the CPU, where Python would cost more than the work.

A routine takes only the commonest forms of a call, and then does what the op's implementation does.
Any other form, and all bad input, it leaves to that implementation.
"""

import dataclasses
import enum
from typing import Any, Literal

import torch

from samebits.primitives.elementwise import Formula, identity


class _Routine(enum.IntEnum):
    """As in csrc/python/fast_paths/recipes.cpp."""

    FORMULA, ROWS, INTEGERS, WRAPPING, COUNT, COPY, FILL, NEGATE, EXTREME, SCALAR, RANGE = range(11)


@dataclasses.dataclass(frozen=True)
class FastPath:
    routine: _Routine
    options: tuple[Any, ...] = ()
    formula: Formula | None = None
    operand_count: int = 1

    def recipe(self, *, in_place: bool, has_scalars: bool) -> tuple[Any, ...]:
        """What `run_fast_path` gets for an overload, which may take a Scalar."""
        program = (self.formula.program(self.operand_count),) if self.formula else ()
        return self.routine, has_scalars, in_place, *program, *self.options


def of_formula(
    formula: Formula,
    names: list[str],
    defaults: dict[str, Any],
    *,
    takes_bools: bool = True,
    unless_last_is_one: bool = False,
) -> FastPath:
    """The arguments are the operands, so named, of a formula, and share one float dtype."""
    options = formula.wide, tuple(names), defaults, takes_bools, unless_last_is_one
    return FastPath(_Routine.FORMULA, options, formula, len(names))


def of_rows(formula: Formula) -> FastPath:
    """The arguments are a formula's one operand, its `dim`, and False."""
    return FastPath(_Routine.ROWS, formula=formula)


def of_int64(sign: Literal["+", "-", "*", "%", "//"]) -> FastPath:
    """Arithmetic that wraps, or Python's division by a positive number."""
    return FastPath(_Routine.WRAPPING, (sign,))


INTEGERS = FastPath(_Routine.INTEGERS, (False,))
"""All arguments are integers, for PyTorch's kernel. It gives `Declined.INTEGERS`."""
INTEGER_DIVISION = FastPath(_Routine.INTEGERS, (True,))
"""The same, where the last is a positive number."""

COUNT = FastPath(_Routine.COUNT)
COPY = FastPath(_Routine.COPY, formula=identity)
FILL = FastPath(_Routine.FILL)
NEGATE = FastPath(_Routine.NEGATE)
LARGEST, SMALLEST = (FastPath(_Routine.EXTREME, (largest,)) for largest in (True, False))

_USUAL = {
    "dtype": None,
    "layout": torch.strided,
    "device": torch.device("cpu"),
    "pin_memory": False,
}
SCALAR = FastPath(_Routine.SCALAR, (_USUAL,))
RANGE = FastPath(_Routine.RANGE, (_USUAL, torch.get_default_dtype))
