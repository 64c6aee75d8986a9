"""Evenly spaced values."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, between_devices, exact, fast_paths, formula, require
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, is_integral, round_number
from samebits.primitives.elementwise import cast, wide_formula
from samebits.primitives.expression import copysign, power, where
from samebits.primitives.fast_paths import RANGE

Options = dict[str, Any]

between_devices("linspace logspace")


def indices(count: int, options: Options, dtype: torch.dtype = torch.int64) -> Tensor:
    """0, 1, ..., count - 1, on the device that a factory's options name."""
    require(options.get("layout") in (None, torch.strided), "a range must be strided")
    return torch.arange(count, dtype=dtype, device=options.get("device") or "cpu")


def doubles(index: Tensor, *numbers: float) -> tuple[Any, ...]:
    """Operands for a kernel, which would round plain numbers to float32."""
    if all(abs(x) < 2**16 and (x * 256.0).is_integer() for x in numbers):  # of at most 24 bits
        return tuple(map(float, numbers))
    values = torch.tensor(numbers, dtype=torch.float64, device="cpu")
    return values.to(index.device, non_blocking=True).unbind()


def _placed(result: Tensor, options: Options, out: Tensor | None) -> Tensor:
    """An out= tensor that has room for just these values keeps its shape."""
    if out is not None and out.numel() == result.numel():
        return result.view(out.shape)
    return result.pin_memory() if options.get("pin_memory") else result


def _check_range(start: float, end: float, step: float) -> None:
    require(step > 0 or step < 0, "step must be nonzero")
    require(math.isfinite(start) and math.isfinite(end), f"unsupported range: {start} -> {end}")
    require(end >= start if step > 0 else end <= start, "the bounds do not fit the step's sign")


# The first value is the start even if the step is infinite.
_affine = wide_formula(lambda i, start, step: start + where(i == 0, copysign(0, step), i * step))


def _progression(
    start: float, step: float, count: int, dtype: torch.dtype, options: Options
) -> Any:
    require(
        dtype in FLOATS or (is_integral(dtype) and dtype is not torch.bool), "unsupported dtype"
    )
    # Vectors convert int32 to float64, but not int64.
    index = indices(count, options, torch.int32 if count < 2**31 else torch.int64)
    return _affine(index, *doubles(index, start, step), dtype=dtype)


@formula("arange", "arange.start", "arange.start_step")
@fast_paths(RANGE)
def arange(*bounds: float, out: Tensor | None = None, **options: Any) -> Any:
    """start + i * step in float64, the product and the sum each rounded, then cast; integers
    throughout are exact. There are ceil((end - start) / step) values."""
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = all(isinstance(bound, int) for bound in bounds)
    dtype = options.get("dtype") or (torch.int64 if whole else torch.get_default_dtype())
    if whole and is_integral(dtype):
        if out is not None:
            return Defer()
        with bypass():  # PyTorch's factory would come back here with an out= tensor
            return torch.arange(start, end, step, **options)
    _check_range(start, end, step)
    require(dtype is not torch.int64 or abs(step) >= 1, "an int64 range needs a step of at least 1")
    if dtype is torch.int64 and float(step).is_integer():  # PyTorch counts between whole bounds
        count = -((int(start) - int(end)) // int(step))
    else:
        count = math.ceil((float(end) - float(start)) / step)
    return _placed(_progression(start, step, count, dtype, options), options, out)


@formula("range", "range.step")
def range_(
    start: float, end: float, step: float = 1, *, out: Tensor | None = None, **options: Any
) -> Any:
    """As `arange`, with floor((end - start) / step + 1) values."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    if is_integral(dtype) and all(isinstance(bound, int) for bound in (start, end, step)):
        return Defer()
    _check_range(start, end, step)
    count = math.floor((float(end) - float(start)) / step + 1)
    return _placed(_progression(start, step, count, dtype, options), options, out)


def _pieces(number: float) -> list[float]:
    """Doubles whose sum is the number, which may be a 64-bit integer."""
    head = float(number)
    rest = number - int(head) if isinstance(number, int) else 0
    return [head, float(rest)] if rest else [head]


class _Ratios(NamedTuple):
    """The points as (origin + i * rise) / denominator, in integers below `bound` in size."""

    origin: int
    rise: int
    denominator: int
    bound: int


def _ratios(start: float, end: float, last: int) -> _Ratios:
    (low, low_scale), (high, high_scale) = start.as_integer_ratio(), end.as_integer_ratio()
    scale = max(low_scale, high_scale)  # both are powers of two
    low, high = low * (scale // low_scale), high * (scale // high_scale)
    origin, rise, denominator = low * last, high - low, scale * last
    return _Ratios(origin, rise, denominator, max(abs(origin) + abs(rise) * last, denominator) + 1)


# If the integers fit in float64, only the quotient rounds. Rounding it again to a narrower dtype is
# harmless if the denominator has at most 28 significant bits: its product with a midpoint m of 25
# bits is then a double, which is the numerator or differs from it by 2^-53 of its size or more. So
# the quotient is m, or is too far from m to round to it.
_quotient = wide_formula(lambda i, origin, rise, denominator: (origin + i * rise) / denominator)


def _real_points(start: float, end: float, index: Tensor, dtype: torch.dtype) -> Tensor:
    last = index.shape[0] - 1
    if last < 1:
        return index.new_full(index.shape, round_number(start, dtype), dtype=dtype)
    if last < 2**28 and math.isfinite(start) and math.isfinite(end):
        *integers, bound = _ratios(start, end, last)
        if bound <= 2**53:
            return _quotient(index, *doubles(index, *integers), dtype=dtype)
    first, second = _pieces(start), _pieces(end)
    rising = cast(index, torch.float64)
    weights = torch.stack([rising.flip(0)] * len(first) + [rising] * len(second))
    ends = weights.new_tensor(first + second).unsqueeze(1)
    return sums.dot(weights, ends, [0], dtype=dtype, divisor=last)


def _integer_points(start: float, end: float, index: Tensor, dtype: torch.dtype) -> Tensor:
    require(dtype is not torch.bool, "linspace cannot give bools")
    limits = torch.iinfo(dtype)
    require(
        all(limits.min - 1 < x < limits.max + 1 for x in (start, end)),
        f"{dtype} cannot hold the range {start} -> {end}",
    )
    origin, rise, denominator, bound = _ratios(start, end, max(len(index) - 1, 1))
    if bound <= 2**63:
        return torch.div(index * rise + origin, denominator, rounding_mode="trunc").to(dtype)
    numerators = (origin + i * rise for i in range(len(index)))
    points = [n // denominator if n > 0 else -(-n // denominator) for n in numerators]
    return index.new_tensor(points, dtype=dtype)


def _number(end: Any) -> Any:
    if not isinstance(end, Tensor):
        return end
    require(not end.ndim, "the ends must be 0-dim")
    return end.item()


def _ends(start: Any, end: Any, options: Options) -> tuple[Any, Any, torch.dtype]:
    """The ends as numbers, and the dtype of the result."""
    start, end = _number(start), _number(end)
    default = torch.get_default_dtype()
    if isinstance(start, complex) or isinstance(end, complex):
        dtype = options.get("dtype") or torch.promote_types(default, torch.complex64)
        require(dtype.is_complex, "complex ends need a complex dtype")
        return start, end, dtype
    return start, end, options.get("dtype") or default


def _points(start: Any, end: Any, steps: int, dtype: torch.dtype, options: Options) -> Tensor:
    require(steps >= 0, "number of steps must be non-negative")
    index = indices(steps, options)
    if dtype.is_complex:
        real = _real_points(start.real, end.real, index, dtype.to_real())
        return torch.complex(real, _real_points(start.imag, end.imag, index, real.dtype))
    return (_integer_points if is_integral(dtype) else _real_points)(start, end, index, dtype)


def _overloads(name: str) -> list[str]:
    return [name, f"{name}.Tensor_Tensor", f"{name}.Tensor_Scalar", f"{name}.Scalar_Tensor"]


@exact(*_overloads("linspace"))
def linspace(
    start: Any, end: Any, steps: int, *, out: Tensor | None = None, **options: Any
) -> Tensor:
    """start + i * (end - start) / (steps - 1); an integer dtype truncates the exact value."""
    start, end, dtype = _ends(start, end, options)
    return _placed(_points(start, end, steps, dtype, options), options, out)


_power = wide_formula(power)


@formula(*_overloads("logspace"))
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """pow(base, linspace(start, end, steps)), with the base and the exponents in float64. For
    an integer dtype the ends are truncated first."""
    start, end, dtype = _ends(start, end, options)
    require(dtype is not torch.bool, "logspace cannot give bools")
    if is_integral(dtype):
        require(math.isfinite(start) and math.isfinite(end), "an integer range needs finite ends")
        start, end = int(start), int(end)
    if dtype.is_complex:
        result = torch.pow(base, _points(start, end, steps, torch.complex128, options)).to(dtype)
    else:
        exponents = _points(start, end, steps, torch.float64, options)
        result = _power(*doubles(exponents, base), exponents, dtype=dtype)
    return _placed(result, options, out)


_frequency = wide_formula(lambda i, n, turn, d: where(i < turn, i, i - n) / (n * d))


def _frequencies(n: int, d: float, count: int, turn: int, options: Options) -> Tensor:
    dtype = options.get("dtype") or torch.get_default_dtype()
    require(n >= 0 and not is_integral(dtype), "frequencies need a size and a floating-point dtype")
    index = indices(count, options)
    result = _frequency(index, *doubles(index, n, turn, d), dtype=dtype.to_real())
    return _placed(result.to(dtype), options, None)


@formula("fft_fftfreq")
def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """k / (n * d) in float64, for k = 0, 1, ..., and then ..., -2, -1."""
    return _frequencies(n, d, n, (n + 1) // 2, options)


@formula("fft_rfftfreq")
def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """k / (n * d) in float64, for k = 0, 1, ..., n // 2."""
    return _frequencies(n, d, n // 2 + 1, n + 1, options)
