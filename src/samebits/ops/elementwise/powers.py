"""Powers, and scaling by powers of two."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, formula, require
from samebits.ops.define.derivatives import is_differentiated
from samebits.ops.define.pointwise import pointwise
from samebits.primitives.backend import for_widening
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import is_integral, result_type, round_number, scalar, working_dtype
from samebits.primitives.elementwise import Formula, Operand, promoted, wide_formula
from samebits.primitives.expression import Value, power, rsqrt, sqrt, where
from samebits.primitives.multiprecision import integer_power


def _radicand(x: Value) -> Value:
    """Unlike a root, a power of 1/2 or -1/2 reads -0 as +0 and -inf as +inf."""
    return where(x == -math.inf, math.inf, x + 0)


_SHORTCUTS = {
    0: Formula(lambda x: where(x, 1, 1)),
    1: Formula(lambda x: x),
    2: Formula(lambda x: x * x),
    -1: Formula(lambda x: 1 / x),
    0.5: Formula(lambda x: sqrt(_radicand(x))),
    -0.5: Formula(lambda x: rsqrt(_radicand(x))),
}

# The square of a float32 is exact in float64, so these round once there, and once more to the
# result. The first rounding could mislead the second only by landing on a number of 25 bits, and
# the tests show, on all 2^23 significands, that it does so only where it is exact.
_NARROW_SHORTCUTS = {
    3: wide_formula(lambda x: (x * x) * x),
    4: wide_formula(lambda x: (x * x) * (x * x)),
    -2: wide_formula(lambda x: 1 / (x * x)),
}

_plain_power, _wide_power = Formula(power), wide_formula(power)


@pointwise
def _power(x: Value, y: Value) -> Value:
    return power(x, y)


@exact("pow.Tensor_Scalar")
def pow_number(x: Tensor, y: complex, *, out: Tensor | None = None) -> Tensor:
    """x^y. An integer exponent is used exactly."""
    if isinstance(y, complex) or x.is_complex():
        raise NotImplementedError
    dtype = x.dtype
    if not dtype.is_floating_point:
        if isinstance(y, int):
            raise NotImplementedError
        dtype = torch.get_default_dtype()
        (x,) = promoted((x,), dtype)
    if isinstance(y, int) and abs(y) > 2**24:
        exponent = torch.tensor(y, dtype=torch.int64 if y < 2**63 else torch.uint64, device="cpu")
        return _pow_integers(x, exponent.to(x.device), dtype, out)
    if y not in _SHORTCUTS:
        y = scalar(y, dtype)
    shortcut = _SHORTCUTS.get(y) or (None if dtype is torch.float64 else _NARROW_SHORTCUTS.get(y))
    if shortcut:
        return shortcut(x, dtype=dtype, out=out)
    return _plain_power(x, y, dtype=dtype, out=out)


@exact("pow.Tensor_Tensor", "pow.Scalar")
def pow_tensor(x: Operand, y: Operand, *, out: Tensor | None = None) -> Tensor:
    """x^y. An integer exponent is used exactly."""
    if not isinstance(y, Tensor):
        if not isinstance(x, Tensor):
            raise NotImplementedError
        return pow_number(x, y, out=out)
    if not is_integral(y.dtype):
        return _power(x, y, out=out)
    dtype = result_type((x, y))
    if not dtype.is_floating_point:
        raise NotImplementedError
    (x,) = promoted((x,), dtype)
    return _pow_integers(x, y, dtype, out)


def _has_undecided_logarithm(base: float) -> bool:
    """Whether a C library's error, of a few ulps, could change its rounding to float32."""
    if not 0 < base < math.inf:
        return False
    ends = (math.log(base) * (1 + side * 2.0**-48) for side in (-1, 1))
    return len({round_number(end, torch.float32) for end in ends}) > 1


@exact("pow.Scalar", on="autograd")
def differentiable_pow_of_number(base: complex, y: Tensor) -> Tensor | Defer:
    """The same. Its derivative does not use the C library's logarithm of the base."""
    if not is_differentiated(y):
        return Defer()
    dtype = result_type((base, y))
    if dtype is torch.float64 or dtype.is_complex or isinstance(base, complex):
        return torch.pow(torch.full((), base, dtype=dtype, device=y.device), y)
    # The power reads only the base's float32, which a neighbour with a safe logarithm shares.
    neighbours = (scalar(base, dtype) * (1 + k * 2.0**-32) for k in itertools.count())
    while _has_undecided_logarithm(base):
        base = next(neighbours)
    return Defer(base, y)


@exact("_foreach_pow.ScalarAndTensor", on="autograd")
def differentiable_pows_of_number(base: complex, ys: list[Tensor]) -> list[Tensor] | Defer:
    """The plain op, for each tensor."""
    return [torch.pow(base, y) for y in ys] if any(map(is_differentiated, ys)) else Defer()


_is_long = wide_formula(lambda n: abs(n) >= 2**53)


def _pow_integers(x: Operand, n: Tensor, dtype: torch.dtype, out: Tensor | None) -> Tensor:
    if n.element_size() < 8 or not _is_long(n, dtype=torch.bool).any():
        return _wide_power(x, n, dtype=dtype, out=out)
    return integer_power(x if isinstance(x, Tensor) else scalar(x, dtype), n, dtype)


@formula("ldexp.Tensor")
def ldexp(x: Tensor, n: Tensor) -> Any:
    """x * exp2(n) in float64, a real factor split so as not to overflow: exact for a whole n."""
    dtype = result_type((x, n))
    if is_integral(dtype):
        dtype = torch.get_default_dtype()
    if dtype.is_complex:
        return (x.to(torch.complex128) * n.to(torch.complex128).exp2()).to(dtype)
    if x.ndim == 0 or is_integral(x.dtype):
        x = x.to(working_dtype(dtype) if x.ndim == 0 else dtype)
    x, n = x.double(), n.double()
    if dtype is not torch.float64:  # beyond 2^400 either way, every float32 but 0 leaves the range
        return (x * n.clamp(-400, 400).exp2()).to(dtype)
    # The factor farthest from 1 comes last, so that only that product can be subnormal.
    last = n.clamp(-1022, 1023)
    middle = (n - last).clamp(-1022, 1023)
    return x * (n - last - middle).clamp(-1022, 1023).exp2() * middle.exp2() * last.exp2()


@formula("ldexp.Tensor", on="autograd")
def differentiable_ldexp(x: Tensor, n: Tensor) -> Tensor | Defer:
    """The same steps, differentiated. PyTorch's derivative takes 2^-1 as 0 for an integer n."""
    if not {x.layout, n.layout} <= {torch.strided, torch.jagged}:
        return Defer()
    return ldexp(*for_widening(x, n)).to(n.device if x.is_cpu else x.device)


@formula("ldexp_", on="autograd")
def differentiable_ldexp_(x: Tensor, n: Tensor) -> Any:
    """The value and the gradient of the op that is not in place."""
    result = differentiable_ldexp(x.clone(), n)
    if isinstance(result, Defer):
        return result
    require(result.shape == x.shape, "the exponent must broadcast to the tensor's shape")
    require(torch.can_cast(result.dtype, x.dtype), "the result cannot be cast to that dtype")
    return x.copy_(result)


@exact("frexp.Tensor")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """The m and e of x = m * 2^e, with |m| in [1/2, 1); e is 0 if x is 0 or not finite."""
    with bypass():  # C leaves nothing open but the exponent of an infinity or a NaN
        mantissa, exponent = torch.frexp(x)
    return mantissa, exponent.masked_fill_(~x.isfinite(), 0)
