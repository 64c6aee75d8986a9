"""Tensors that are made from Python's numbers hold them rounded once.

PyTorch converts such numbers before any op runs: through float64, and to 16 bits on x86 through
float32 too. Where that would show, the constructor runs again on numbers that were rounded to odd,
which its further roundings take to the right value.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import ClassRevision, Revision, add, patch
from samebits.ops.elementwise.casts import fill_value
from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.float8 import FLOAT8S, ready_for

_REASON = "PyTorch rounds the numbers twice, before any op runs."
_ROUNDED_ONCE = (torch.float64, torch.complex128, torch.bool)
_SINGLES = (torch.float32, torch.complex64)
_PYTHON = torch._C.DispatchKey.Python
_SMALLEST_UNIT = -149  # the exponent of float32's


def _odd_integer(n: int, dropped: int) -> int:
    if dropped <= 0:
        return n
    kept = n >> dropped
    return (kept | (kept << dropped != n)) << dropped


def _odd_float32(x: float) -> float:
    if not math.isfinite(x) or x == 0:
        return x
    fraction, exponent = math.frexp(x)
    dropped = max(53 - 24, _SMALLEST_UNIT - (exponent - 53))
    return math.ldexp(_odd_integer(int(math.ldexp(fraction, 53)), dropped), exponent - 53)


def _is_narrow(dtype: torch.dtype) -> bool:
    return (dtype.is_floating_point or dtype.is_complex) and dtype not in _SINGLES


def _prepared(dtype: torch.dtype, data: Any) -> Any:
    """`data` itself if PyTorch stores it rightly."""
    if dtype in FLOAT8S:  # where the rule for overflow depends on the version too
        wide = torch.tensor(_prepared(torch.float32, data), dtype=torch.float64, device="cpu")
        return ready_for(dtype, wide).tolist()
    return cpu.native.mend_numbers(data, _is_narrow(dtype), functools.partial(_mended, dtype))


def _mended(dtype: torch.dtype, entry: Any) -> Any:
    narrow = _is_narrow(dtype)
    if isinstance(entry, float):
        return _odd_float32(entry) if narrow else fill_value(entry, dtype)
    if not (narrow or dtype in _SINGLES):
        return entry
    if isinstance(entry, int):
        return _odd_integer(entry, entry.bit_length() - (24 if narrow else 53))
    if isinstance(entry, complex):
        return complex(_odd_float32(entry.real), _odd_float32(entry.imag)) if narrow else entry
    plain = _as_python(entry, narrow)
    return entry if plain is None or (mended := _prepared(dtype, plain)) is plain else mended


def _as_python(entry: Any, narrow: bool) -> Any:
    """The numbers in an array or a sequence, unless their type shows that none is in doubt."""
    if isinstance(entry, (np.ndarray, np.generic)):
        kind, size = entry.dtype.kind, entry.itemsize
    elif type(entry) in (Tensor, torch.nn.Parameter):
        kind = "f" if entry.is_floating_point() else "c" if entry.is_complex() else "i"
        size = entry.element_size()
    else:
        return list(entry) if isinstance(entry, Sequence) else None
    too_wide = ("i4", "u4", "i8", "u8", "f8", "c16") if narrow else ("i8", "u8")
    with bypass():
        return entry.tolist() if f"{kind}{size}" in too_wide else None


def _numbers_for(result: Tensor, data: Any) -> Any:
    """`data` itself if `result` holds it rightly."""
    if isinstance(data, (Tensor, np.ndarray)):  # a whole array is cast by an op
        return data
    with torch._C.DisableTorchFunction():
        dtype = result.dtype
        if dtype in _ROUNDED_ONCE or result.is_meta or not (result.numel() and is_active()):
            return data
    return _prepared(dtype, data)


def _revised(
    construct: Callable[..., Any], position: int, name: str, result: Any, *args: Any, **kwargs: Any
) -> Any:
    """The numbers are the argument at that position, or of that name."""
    data = args[position] if position < len(args) else kwargs.get(name)
    # A subclass or a tracer has made a result of its own.
    if type(result) is not Tensor or (mended := _numbers_for(result, data)) is data:
        return result
    if position < len(args):
        return construct(*args[:position], mended, *args[position + 1 :], **kwargs)
    return construct(*args, **kwargs | {name: mended})


def _revised_legacy(result: Any, *args: Any, **kwargs: Any) -> Any:
    """These also take sizes and storages, and make instances of subclasses."""
    data = args[0] if args else kwargs.get("data")
    if isinstance(data, torch.Size) or not isinstance(data, Sequence):
        return result
    is_plain = isinstance(result, Tensor) and not torch._C._dispatch_keys(result).has(_PYTHON)
    if not is_plain or _numbers_for(result, data) is data:
        return result
    with torch._C.DisableTorchFunction():
        plain = torch.tensor(data, dtype=result.dtype, device=result.device)
        return plain if type(result) is Tensor else plain.as_subclass(type(result))


def _revised_asarray(construct: Callable[..., Any], result: Any, *args: Any, **kwargs: Any) -> Any:
    """It takes the bytes of a buffer as they are."""
    data = args[0] if args else kwargs["obj"]
    if not isinstance(data, (int, float, complex, list, tuple)):
        with contextlib.suppress(TypeError, ValueError), memoryview(data):
            return result
    return _revised(construct, 0, "obj", result, *args, **kwargs)


def _declare(target: str, revise: Callable[..., Any], *argument_key: int | str) -> None:
    def construct(*args: Any, **kwargs: Any) -> Any:
        return row.unrevised(*args, **kwargs)

    row: Revision = add(
        Revision(target, _REASON, functools.partial(revise, construct, *argument_key))
    )


_declare("torch:tensor", _revised, 0, "data")
_declare("torch:as_tensor", _revised, 0, "data")
_declare("torch:asarray", _revised_asarray)
_declare("torch:sparse_coo_tensor", _revised, 1, "values")
for _layout in "compressed", "csr", "csc", "bsr", "bsc":
    _declare(f"torch:sparse_{_layout}_tensor", _revised, 2, "values")
add(ClassRevision("torch._C:TensorBase", _REASON, _revised_legacy))
for _kind in "Half", "BFloat16", "Float", "Long":
    add(ClassRevision(f"torch:{_kind}Tensor", _REASON, _revised_legacy))
    add(ClassRevision(f"torch.cuda:{_kind}Tensor", _REASON, _revised_legacy))


@patch("torch:Tensor.new_tensor", reason=_REASON)
def _new_tensor(construct: Any, *args: Any, **kwargs: Any) -> Any:
    return _revised(construct, 1, "data", construct(*args, **kwargs), *args, **kwargs)


@patch("torch:Tensor.new", reason=_REASON)
def _new(method: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = method(x, *args, **kwargs)
    return _revised_legacy(result, *args, **kwargs) if type(result) is Tensor else result


@patch("torch:Tensor.apply_", "torch:Tensor.map_", "torch:Tensor.map2_", reason=_REASON)
def _store_results(method: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_active() or x.dtype in _ROUNDED_ONCE:
        return method(x, *args, **kwargs)

    def mended(argument: Any, dtype: torch.dtype = x.dtype) -> Any:
        return (lambda *xs: _prepared(dtype, argument(*xs))) if callable(argument) else argument

    return method(x, *map(mended, args), **{name: mended(y) for name, y in kwargs.items()})
