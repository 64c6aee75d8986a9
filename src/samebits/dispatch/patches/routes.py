"""Closes the routes by which PyTorch computes around the dispatcher, or rounds twice before it."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.dispatch.core import fenv
from samebits.dispatch.patches.patching import Patch, is_active, once_imported, replaced, wrapped
from samebits.ops.elementwise.casts import fill_value
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import modes, workers


@contextlib.contextmanager
def _setting(read: Callable[[], bool], write: Callable[[bool], Any]) -> Iterator[None]:
    before = read()
    write(False)
    try:
        yield
    finally:
        write(before)


@contextlib.contextmanager
def _scripts_as_written() -> Iterator[None]:
    """From its second call on, TorchScript would swap in derivative formulas of its own."""
    before = torch._C._jit_set_profiling_mode(False)
    try:
        yield
    finally:
        torch._C._jit_set_profiling_mode(before)


@contextlib.contextmanager
def _eager_only(dynamo: ModuleType) -> Iterator[None]:
    """torch.compile emits its own kernels. A stance asked for meanwhile takes effect afterwards."""
    frames = dynamo.eval_frame
    wanted = frames._stance

    def postpone(stance: Any) -> Any:
        nonlocal wanted
        before, wanted = wanted, stance
        return before

    postpone._dynamo_forbidden = True  # type: ignore[attr-defined]
    frames._stance = frames.DynamoStance("force_eager")
    try:
        with replaced(dynamo.decorators, "_set_stance", postpone):
            yield
    finally:
        frames._stance = wanted


def _flush_subnormals(mode: bool) -> None:
    torch.set_flush_denormal(mode)
    modes.share_with_workers()


@contextlib.contextmanager
def _subnormals_kept() -> Iterator[None]:
    """PyTorch's comparisons would read a subnormal as zero. A request is met afterwards."""
    wanted = modes.flushes_subnormals()

    def postpone(_: Any, mode: bool) -> bool:
        nonlocal wanted
        wanted = mode
        return False

    if wanted:
        _flush_subnormals(False)
    else:
        workers.end()  # they may have started while this thread flushed
    try:
        with wrapped(torch, "set_flush_denormal", postpone):
            yield
    finally:
        if wanted:
            _flush_subnormals(True)


def _divide_number(reciprocal_times: Any, x: Tensor, number: Any) -> Any:
    if is_active() and isinstance(number, (int, float, complex, Tensor)):
        return torch.div(number, x)  # type: ignore[arg-type]
    return reciprocal_times(x, number)


def _assign(assign: Any, x: Tensor, index: Any, value: Any) -> Any:
    """PyTorch converts the number before any op runs, and on x86 through float32."""
    if type(value) in (int, float) and is_active():
        if not modes.is_default():
            return fenv.call_in_default(_assign, assign, x, index, value)
        value = fill_value(value, x.dtype)
    return assign(x, index, value)


def _as_stock(function: Any, *args: Any, **kwargs: Any) -> Any:
    with bypass():
        return function(*args, **kwargs)


def _never(is_available: Any) -> bool:
    """einsum would order its products by whether, and which, opt_einsum is installed."""
    return not is_active() and is_available()


@contextlib.contextmanager
def _unchunked(module: ModuleType) -> Iterator[None]:
    """linear_cross_entropy's chunks, and the precision within them, depend on batch and device."""

    def whole(
        x: Tensor, matrix: Tensor, target: Tensor, bias: Any, weight: Any, **rest: Any
    ) -> Any:
        return F.cross_entropy(F.linear(x, matrix, bias), target, weight, **rest)

    def reduced(chunked: Any, *args: Any) -> Any:
        if not is_active():
            return chunked(*args)
        return (whole(*args[:5], reduction=args[5], ignore_index=args[6], label_smoothing=args[7]),)

    def unreduced(chunked: Any, *args: Any) -> Any:
        if not is_active():
            return chunked(*args)
        return whole(*args[:5], reduction="none", ignore_index=args[5])

    name = "_linear_cross_entropy_batch_chunked"
    with contextlib.ExitStack() as stack:
        for attribute, wrapper in ((name, reduced), (f"{name}_no_reduction", unreduced)):
            if hasattr(module, attribute):
                stack.enter_context(wrapped(module, attribute, wrapper))
        yield


def patches() -> list[Patch]:
    return [
        once_imported("torch._dynamo", _eager_only),
        once_imported("torch.nn.modules.linear_cross_entropy", _unchunked),
        _scripts_as_written(),
        _setting(torch._C._jit_texpr_fuser_enabled, torch._C._jit_set_texpr_fuser_enabled),
        _setting(torch._C._jit_can_fuse_on_cpu, torch._C._jit_override_can_fuse_on_cpu),
        _setting(torch._C._jit_can_fuse_on_gpu, torch._C._jit_override_can_fuse_on_gpu),
        _setting(torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
        _subnormals_kept(),
        wrapped(torch.backends.opt_einsum.m, "is_available", _never),  # type: ignore[attr-defined]
        wrapped(Tensor, "__rtruediv__", _divide_number),
        wrapped(Tensor, "__rdiv__", _divide_number),
        wrapped(Tensor, "__setitem__", _assign),
        wrapped(torch._tensor_str, "_str", _as_stock),  # printing must never be refused
    ]
