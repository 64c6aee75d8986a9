"""The language of formulas: arithmetic on symbolic values, traced into a list of steps.

Every step is exact: its real result is rounded once to the working precision, and nothing is
contracted or reordered. Comparisons give 1 or 0.
"""

from __future__ import annotations

import enum
from collections.abc import Callable


class Extent(enum.IntEnum):
    """How many different numbers a value stands for."""

    CONSTANT = 0
    ROW = 1
    ELEMENT = 2


def _operator(opcode: str, *, swapped: bool = False) -> Callable[[Value, Real], Value]:
    def apply(a: Value, b: Real) -> Value:
        return _step(opcode, b, a) if swapped else _step(opcode, a, b)

    return apply


class Value:
    """An operand of a formula, or the result of one of its steps."""

    def __init__(
        self, opcode: str, sources: tuple[Value, ...], extent: Extent, detail: float | str = 0
    ) -> None:
        self.opcode, self.sources, self.extent, self.detail = opcode, sources, extent, detail

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__ = _operator("multiply"), _operator("maximum")
    __hash__ = object.__hash__

    def __eq__(self, other: Real) -> Value:  # type: ignore[override]
        return _step("equal", self, other)

    def __ne__(self, other: Real) -> Value:  # type: ignore[override]
        return _step("not_equal", self, other)

    def __invert__(self) -> Value:
        return self == 0

    def __neg__(self) -> Value:
        return _step("negate", self)

    def __abs__(self) -> Value:
        return _step("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its values: use where()")


Real = Value | float


def as_value(x: Real) -> Value:
    return x if isinstance(x, Value) else Value("constant", (), Extent.CONSTANT, float(x))


def _at(extent: Extent, x: Value) -> Value:
    if x.extent is Extent.ROW and extent is Extent.ELEMENT:
        return Value("expand", (x,), extent)
    return x


def _step(opcode: str, *sources: Real, detail: str = "") -> Value:
    values = [as_value(x) for x in sources]
    extent = max(x.extent for x in values)
    return Value(opcode, tuple(_at(extent, x) for x in values), extent, detail)


def fma(a: Real, b: Real, c: Real) -> Value:
    """a * b + c in one step."""
    return _step("fma", a, b, c)


def fmod(a: Real, b: Real) -> Value:
    return _step("fmod", a, b)


def sqrt(x: Real) -> Value:
    return _step("sqrt", x)


def copysign(x: Real, sign: Real) -> Value:
    """NaN counts as positive."""
    return _step("copysign", x, sign)


def minimum(a: Real, b: Real) -> Value:
    """NaN wins, and -0 is below +0."""
    return _step("minimum", a, b)


def maximum(a: Real, b: Real) -> Value:
    """NaN wins, and -0 is below +0."""
    return _step("maximum", a, b)


def clamp(x: Real, low: Real, high: Real) -> Value:
    return minimum(maximum(x, low), high)


def where(condition: Value, yes: Real, no: Real) -> Value:
    return _step("where", condition, yes, no)


def isnan(x: Value) -> Value:
    return x != x


def floor(x: Real) -> Value:
    return _step("floor", x)


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return copysign(floor(abs(x)), x)


def nearest(x: Real) -> Value:
    """The nearest integer, ties to even."""
    return _step("round", x)


def narrow(x: Real) -> Value:
    """x rounded to the dtype of the first result, as if it had been stored in a tensor."""
    return _step("narrow", x)


def function(name: str, *arguments: Real) -> Value:
    """A correctly rounded function. As a formula's last step, it rounds straight to the result."""
    return _step("function", *arguments, detail=name)


def _named(name: str) -> Callable[..., Value]:
    return lambda *arguments: function(name, *arguments)


exp, exp2, expm1 = _named("exp"), _named("exp2"), _named("expm1")
log, log1p, power = _named("log"), _named("log1p"), _named("pow")
sin, cos, tanh = _named("sin"), _named("cos"), _named("tanh")
erf, erfc, rsqrt, sigmoid = _named("erf"), _named("erfc"), _named("rsqrt"), _named("sigmoid")


def complex_product(x: Value, y: Value) -> Value:
    """For rows of a real and an imaginary part, as ops/complex multiplies. Only the CPU has it."""
    return _step("complex_product", x, y)


def _over_row(opcode: str, factors: tuple[Real, ...]) -> Value:
    return Value(opcode, tuple(_at(Extent.ELEMENT, as_value(x)) for x in factors), Extent.ROW)


def row_sum(a: Real, b: Real | None = None) -> Value:
    """The exact sum of a, or of a * b, along the row, rounded once."""
    return _over_row("row_sum", (a,) if b is None else (a, b))


def row_mean(a: Real, b: Real | None = None) -> Value:
    """The exact mean of a, or of a * b, along the row, rounded once."""
    return _over_row("row_mean", (a,) if b is None else (a, b))


def row_max(x: Real) -> Value:
    """NaN wins, a zero is +0, and an empty row gives -inf."""
    return _over_row("row_max", (x,))
