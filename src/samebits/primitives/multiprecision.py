"""Powers that MPFR evaluates element by element: the same everywhere, and slow."""

import torch
from torch import Tensor

from samebits.primitives.cpu import mpfr
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import cast


def integer_power(x: Tensor | float, n: Tensor, dtype: torch.dtype) -> Tensor:
    """x^n, rounded once, for integers that float64 may be unable to hold."""
    like = n
    if isinstance(x, Tensor):
        like, n = torch.broadcast_tensors(x, n)
    bases = like.flatten().tolist() if isinstance(x, Tensor) else [x] * n.numel()
    code = FLOATS.index(dtype)
    pairs = zip(bases, n.flatten().tolist(), strict=True)
    values = [mpfr.evaluate("pow", base, exponent, code) for base, exponent in pairs]
    return cast(like.new_tensor(values, dtype=torch.float64).view(n.shape), dtype)
