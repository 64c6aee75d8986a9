"""Fourier transforms of any length, as fixed steps in float64. docs/linear-algebra.md has them."""

from collections.abc import Callable

from torch import Tensor

from samebits.primitives import backend

FORWARD, BACKWARD, FROM_REAL, TO_REAL = range(4)


def transform(
    x: Tensor,
    dims: list[int],
    kind: int,
    length: int,
    divisor: float,
    roots: Callable[[int], Tensor],
) -> Tensor:
    """The transform along `dims`, divided by `divisor` and rounded once to the dtype of x.

    Complex numbers come and go as `view_as_real` shows them. The dimensions are not negative, and
    are transformed in their order. The last is the real one, if there is any, and FROM_REAL takes
    it first. The result has `length` entries there, and has `dims` innermost in memory.

    `roots(n)` gives the real and the imaginary parts of exp(-2 pi i k / n) as two rows on the CPU.
    It is called only for a length that has no plan yet.
    """
    return backend.of(x).fourier(x, dims, kind, length, divisor, roots)
