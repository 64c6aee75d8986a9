"""Copies between dtypes, and scalars written into tensors."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, between_devices, exact, fast_paths, require
from samebits.primitives.dtypes import FLOATS, HALVES, is_integral, round_number
from samebits.primitives.elementwise import cast, identity
from samebits.primitives.fast_paths import COPY, FILL, SCALAR
from samebits.primitives.float8 import FLOAT8S, ready_for

# PyTorch's range check lets these floats pass, and each processor then converts them its own way.
_JUST_TOO_LARGE = {torch.int64: 2.0**63, torch.uint64: 2.0**64}

exact.composed("_to_copy copy", "A cast, as by `copy_`.")
between_devices("_to_copy copy fill masked_fill")


@exact("copy_")
@fast_paths(COPY)
def copy_(x: Tensor, source: Tensor | float, non_blocking: bool = False) -> Tensor | Defer:
    """Rounded once, to nearest even. Float to integer truncates and saturates, and NaN gives 0.
    float8_e4m3fn saturates, and the other 8-bit floats overflow to infinity, or else to NaN.
    float8_e8m0fnu drops the sign, and its ties go up.
    """
    if not isinstance(source, Tensor):
        return _copy_number(x, source)
    if (_is_lazy(source) or (non_blocking and _is_lazy(x))) and x.device != source.device:
        # Between devices, PyTorch flips the signs of a strided source twice, and those of a copy
        # that does not block before it has arrived.
        return x.copy_(source.resolve_conj().resolve_neg(), non_blocking and not _is_lazy(x))
    to, given = x.dtype, source.dtype
    if to is given or to is torch.bool or given is torch.bool:
        return Defer()
    if is_integral(to) and is_integral(given):
        return Defer()
    if x.device != source.device and not source.is_meta:
        # The GPU converts, as in PyTorch: the host may not yet read what is on its way to it.
        if source.is_cpu and non_blocking:
            return x.copy_(source.to(x.device, non_blocking=True))
        return Defer(x, source.to(to), non_blocking)
    if to in FLOAT8S:
        return Defer(x, ready_for(to, source.real.resolve_neg())) if source.numel() else Defer()
    if given in FLOAT8S:  # float32 holds them all
        return Defer() if to is torch.float32 else x.copy_(source.float())
    if to.is_complex or given.is_complex:
        return _copy_complex(x, source)
    if source.is_neg() or x.is_neg():
        return Defer(x, cast(source.resolve_neg(), to))
    if not source.numel() or source._is_zerotensor():
        return Defer()
    require(cast(source.expand(x.shape), to, out=x) is x, "the source does not fit")
    return x


def _is_lazy(x: Tensor) -> bool:
    return x.is_conj() or x.is_neg()


def _copy_number(x: Tensor, number: complex) -> Tensor | Defer:
    """PyTorch's own kernels convert a scalar operand by copying it."""
    if isinstance(number, (int, float)) and x.dtype in FLOATS and x.is_cpu:
        rounded = round_number(number, x.dtype) if x.dtype in HALVES else number
        return Defer(x, rounded) if x.ndim else identity(rounded, dtype=x.dtype, out=x)
    if isinstance(number, int) and is_integral(x.dtype):
        return Defer()
    return x.copy_(_as_tensor(number))


def _as_tensor(number: complex) -> Tensor:
    widest = torch.int64 if isinstance(number, int) else torch.float64
    dtype = torch.complex128 if isinstance(number, complex) else widest
    if isinstance(number, int) and number >= 2**63:
        dtype = torch.uint64
    return torch.tensor(number, dtype=dtype, device="cpu")


def _copy_complex(x: Tensor, source: Tensor) -> Defer:
    if not x.is_complex():
        return Defer(x, cast(source.real.resolve_neg(), x.dtype))
    part = x.real.dtype
    if source.is_complex():
        parts = cast(torch.view_as_real(source.resolve_conj().resolve_neg()), part)
        return Defer(x, torch.view_as_complex(parts.contiguous()))
    return Defer(x, cast(source.resolve_neg(), part))


def fill_value(value: Any, dtype: torch.dtype) -> Any:
    """A value that PyTorch writes alike everywhere: on x86 it reaches 16 bits through float32."""
    if dtype in HALVES and not isinstance(value, complex):
        number = value.item() if isinstance(value, Tensor) else value
        rounded = round_number(number, dtype)
        if abs(number) <= torch.finfo(dtype).max:
            return _like(value, rounded, dtype)
        if math.isfinite(rounded) and not isinstance(value, Tensor):
            return math.nextafter(rounded, number)  # still out of range, where PyTorch may raise
    if dtype in FLOAT8S and isinstance(value, (int, float)):
        return _float8_value(value, dtype)
    if isinstance(value, float) and value == _JUST_TOO_LARGE.get(dtype):
        return torch.iinfo(dtype).max
    return value


def _float8_value(number: float, dtype: torch.dtype) -> float:
    rounded = torch.empty((), dtype=dtype, device="cpu").copy_(_as_tensor(number)).item()
    info = torch.finfo(dtype)
    if info.min <= number <= info.max:
        return rounded
    # Still out of range, where PyTorch may raise. If it does not, no version rounds these amiss.
    return math.nextafter(rounded, number) if math.isfinite(rounded) else number


def _like(value: Any, number: float, dtype: torch.dtype) -> Any:
    return value.new_full((), number, dtype=dtype) if isinstance(value, Tensor) else number


def _is_known(dtype: torch.dtype) -> bool:
    return dtype in FLOATS or dtype in FLOAT8S or dtype.is_complex or is_integral(dtype)


@exact("fill_.Scalar", "fill_.Tensor")
@fast_paths(FILL)
def fill_(x: Tensor, value: Any) -> Tensor | Defer:
    """The value rounded once to the tensor's dtype."""
    if isinstance(value, Tensor):
        # A copy, but between devices PyTorch would pass the value as a scalar.
        return Defer() if value.device == x.device else Defer(x, value.to("cpu", x.dtype))
    if not _is_known(x.dtype):
        raise NotImplementedError
    return Defer(x, fill_value(value, x.dtype))


@exact("scalar_tensor")
@fast_paths(SCALAR)
def scalar_tensor(value: Any, **options: Any) -> Tensor | Defer:
    """The value rounded once to the tensor's dtype."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    if not _is_known(dtype):
        raise NotImplementedError
    return Defer(fill_value(value, dtype), **options)


@exact("masked_fill_.Scalar", "masked_fill_.Tensor")
def masked_fill_(x: Tensor, mask: Tensor, value: Any) -> Tensor | Defer:
    """The value rounded once to the tensor's dtype."""
    if not _is_known(x.dtype):
        raise NotImplementedError
    return Defer(x, mask, fill_value(value, x.dtype))


exact.composed("masked_fill", "The value rounded once to the tensor's dtype.")
