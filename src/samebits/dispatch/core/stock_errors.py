"""Lets PyTorch's kernel judge a call, in its own words, without leaving a trace of it."""

import math
import re
from collections.abc import Container, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.dispatch.core.devices import ArgumentKey
from samebits.dispatch.core.overlap import overlaps_itself
from samebits.dispatch.core.stock import Call, StockKernel
from samebits.ops.define.declare import is_unchecked, unchecked
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, working_dtype

_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
_has_storage = torch._C._has_storage
is_dense = torch.ops.aten.is_non_overlapping_and_dense.default

_OPERANDS = frozenset(("self", "other", "alpha", "beta", "exponent"))
_USED_EXACTLY = frozenset(("start", "end", "step"))
_LARGEST_HALF = torch.finfo(torch.float16).max
BAD_INPUT = (RuntimeError, LookupError, ValueError, TypeError, ArithmeticError, AttributeError)
# On the CPU, PyTorch reports exhausted memory as a plain RuntimeError.
_NO_MEMORY = re.compile("DefaultCPUAllocator|bad_alloc|bad allocation")


def may_be_bad_input(error: Exception) -> bool:
    """If not, PyTorch's kernel must not be tried: some crash where they get no memory."""
    is_failure = isinstance(error, (torch.OutOfMemoryError, torch.AcceleratorError))
    is_failure = is_failure or bool(_NO_MEMORY.search(str(error)))
    return isinstance(error, BAD_INPUT) and not (is_failure or is_unchecked(error))


def shares_memory(x: Any, out: Any) -> bool:
    """Whether these are two strided tensors with one storage."""
    if x is out or not (isinstance(x, Tensor) and isinstance(out, Tensor)):
        return False
    return x.layout is out.layout is torch.strided and _is_alias_of(x, out) and not out.is_nested


def overlaps_in_part(x: Any, out: Any) -> bool:
    """Whether these share memory in the way that most of PyTorch's kernels reject."""
    if not (shares_memory(x, out) and x.numel() and out.numel() and is_dense(x) and is_dense(out)):
        return False
    gap = x.data_ptr() - out.data_ptr()
    is_same = gap == 0 and x.nbytes == out.nbytes and x.stride() == out.stride()
    return -x.nbytes < gap < out.nbytes and not is_same


def require_memory(x: Any) -> None:
    """PyTorch's kernels crash on a tensor whose storage was freed or cut short."""
    if isinstance(x, (list, tuple)):
        for item in x:
            require_memory(item)
    elif lacks_memory(x):
        raise unchecked("a tensor's storage was freed, or is too small for it")


def lacks_memory(x: Any) -> bool:
    if type(x) not in (Tensor, torch.nn.Parameter) or not _has_storage(x) or x.is_nested:
        return False
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    needed = (x.storage_offset() + last + 1) * x.element_size() if x.numel() else 0
    is_plain = not (x._is_zerotensor() or x.is_quantized)
    return is_plain and needed > x.untyped_storage().nbytes()


def copied(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return [copied(item) for item in x]
    require_memory(x)
    return x.clone() if isinstance(x, Tensor) else x


def _stand_ins(
    arguments: dict[ArgumentKey, Any], written: Container[ArgumentKey]
) -> dict[ArgumentKey, Any]:
    """Copies of what is written, which overlap inputs and themselves as the originals do."""
    stand_ins = {key: copied(x) if key in written else x for key, x in arguments.items()}
    for key, out in arguments.items():
        sharing = [p for p, x in arguments.items() if key in written and overlaps_in_part(x, out)]
        if sharing or (key in written and overlaps_itself(out)):
            memory = out.untyped_storage().clone()
            for p in (key, *sharing):
                x = arguments[p]
                stand_ins[p] = x.new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride())
    return stand_ins


def raise_as_stock(kernel: StockKernel, call: Call, written: Container[ArgumentKey]) -> None:
    """Raises what PyTorch raises, if anything. No tensor is written, and no generator advances."""
    keys, args, kwargs = call
    require_memory((args, list(kwargs.values())))
    given = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Generator)]
    with bypass():
        states = [(g, g.get_state()) for g in (torch.default_generator, *given)]
        arguments: dict[Any, Any] = dict(enumerate(args))
        arguments = _stand_ins(arguments | kwargs, written)
        try:
            keywords = {name: arguments.pop(name) for name in kwargs}
            kernel(keys, tuple(arguments.values()), keywords)
        except Exception as error:
            raise error from None
        finally:
            for generator, state in states:
                generator.set_state(state)


def scalar_arguments(name: str) -> list[tuple[ArgumentKey, bool]]:
    """Where an op takes a Scalar, and whether that is an operand, and so read in float32."""
    return [
        (argument.name if argument.kwarg_only else i, argument.name in _OPERANDS)
        for i, argument in enumerate(schemas.handle(name).schema().arguments)
        if str(argument.type) in ("number", "Optional[number]")
        and argument.name not in _USED_EXACTLY
    ]


def has_huge_scalar(
    scalars: Iterable[tuple[ArgumentKey, bool]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """Whether a finite scalar would be read as an infinity, which some ops do not allow."""
    for key, is_operand in scalars:
        value = kwargs.get(key) if isinstance(key, str) else args[key] if key < len(args) else None
        if isinstance(value, (int, float)) and _LARGEST_HALF < abs(value) < math.inf:
            dtype = next((x.dtype for x in args if isinstance(x, Tensor)), None)
            if dtype in FLOATS:
                limit = torch.finfo(working_dtype(dtype) if is_operand else dtype).max
                if abs(value) > limit:
                    return True
    return False
