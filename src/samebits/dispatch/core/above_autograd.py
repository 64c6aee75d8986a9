"""The kernels of the ops that we take apart above autograd."""

import functools
import operator
from typing import Any

import torch
from torch.autograd import forward_ad

from samebits.dispatch.core import (
    capture,
    devices,
    fenv,
    refusal,
    schemas,
    stock,
    stock_errors,
)
from samebits.dispatch.core.catalogue import Entry
from samebits.dispatch.core.kernels import Kernel, Operator
from samebits.dispatch.core.stock import Call
from samebits.dispatch.core.variants import IrregularOutput, variant_of
from samebits.errors import UnsupportedOpError
from samebits.ops.define.declare import Defer, Inputs
from samebits.primitives.bypass import bypass, thread
from samebits.primitives.cpu.modes import is_default as _has_default_mode
from samebits.primitives.nests import tensors_in

shortcuts_allowed = True
"""Off while ops are watched: a shortcut calls none."""

_autocast_is_on = torch._C._is_any_autocast_enabled
_is_tracing, _count_modes = capture.is_tracing, capture.count_modes
_PLAIN = functools.reduce(
    operator.or_,
    (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        for key in (
            "BackendSelect",
            "ADInplaceOrView",
            "AutogradCPU",
            *map(str.upper, devices.SUPPORTED),
        )
    ),
).raw_repr()
_PYTHON = torch._C.DispatchKey.Python
_BELOW_AUTOGRAD = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.ADInplaceOrView).remove(
    torch._C.DispatchKey.PythonDispatcher
)
_below_autograd = torch._C._AutoDispatchBelowADInplaceOrView


def is_plain(keys: Any) -> bool:
    """Whether no transform, subclass or mode stands between here and the device."""
    return keys.raw_repr() | _PLAIN == _PLAIN


class BelowAutograd:
    """Passes a call on. If nothing lies between, our kernel is called directly."""

    def __init__(self, name: str, entry: Entry) -> None:
        self._redispatch = stock.Redispatch(name, _BELOW_AUTOGRAD).call
        self._kernel = Operator(name, entry).kernel
        self._plain_keys: dict[int, Any] = {}

    def call(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raw = keys.raw_repr()
        if raw not in self._plain_keys:
            self._plain_keys[raw] = keys & _BELOW_AUTOGRAD if is_plain(keys) else None
        with _below_autograd():
            if (below := self._plain_keys[raw]) is not None:
                return self._kernel(below, *args, **kwargs)
            return self._redispatch(keys, args, kwargs)


def _needs_no_graph(keys: Any, args: tuple[Any, ...]) -> bool:
    if not is_plain(keys) or forward_ad._current_level >= 0 or _autocast_is_on():
        return False
    return not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))


def autograd_kernel(name: str, entry: Entry, displaced: stock.StockKernel, on: Inputs) -> Kernel:
    """The kernel of an op that we take apart above autograd."""
    implementation = entry.declarations[on].implementation
    assert implementation
    function = variant_of(implementation, name, entry.origins.get(on))
    dense = entry.declarations.get("dense")
    own = dense.implementation if dense and "dense" not in entry.origins else None
    shortcut = own if schemas.is_composite(name) else None

    # Where no graph is needed, PyTorch's kernel for autograd only passes such an op on.
    passes_on = own and not (schemas.is_composite(name) or schemas.signature(name).mutates_first)
    below = BelowAutograd(name, entry).call if passes_on else displaced

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.is_bypassed() or (stock.open_blocks and stock.is_chosen()):
            return displaced(keys, args, kwargs)
        if not _has_default_mode():
            return fenv.call_in_default(kernel, keys, *args, **kwargs)
        if _count_modes() and keys.has(_PYTHON) and capture.is_for_shapes_only():
            return displaced(keys, args, kwargs)
        if _is_tracing():
            with capture.tracer_quiet():
                return run(keys, args, kwargs, may_skip_ops=False)
        return run(keys, args, kwargs, shortcuts_allowed)

    def run(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any], may_skip_ops: bool) -> Any:
        try:
            if shortcut and may_skip_ops and _needs_no_graph(keys, args):
                try:
                    return shortcut(*args, **kwargs)
                except NotImplementedError:
                    pass
            result = function(*args, **kwargs)
        except (*stock_errors.BAD_INPUT, IrregularOutput) as error:
            is_irregular = isinstance(error, IrregularOutput)
            if isinstance(error, UnsupportedOpError) or not (
                is_irregular or stock_errors.may_be_bad_input(error)
            ):
                raise
            with bypass(), torch.no_grad(), torch.random.fork_rng(devices=[]):
                try:
                    _raise_as_stock(name, displaced, (keys, args, kwargs))
                except stock_errors.BAD_INPUT as stock_error:
                    raise stock_error from None
            if isinstance(error, IrregularOutput):
                return error.store()
            if not isinstance(error, NotImplementedError):
                raise
            call = (keys, args, kwargs)
            return refusal.refuse_or_run(name, displaced, call, str(error))
        if isinstance(result, Defer):
            args, kwargs = result.arguments(args, kwargs)
            is_direct = passes_on and may_skip_ops and _needs_no_graph(keys, args)
            return (below if is_direct else displaced)(keys, args, kwargs)
        return result

    return kernel


def _raise_as_stock(name: str, displaced: stock.StockKernel, call: Call) -> None:
    keys, args, kwargs = call
    args = tuple(map(stock_errors.copied, args))
    kwargs = {keyword: stock_errors.copied(x) for keyword, x in kwargs.items()}
    if not all(x.is_cpu or x.is_meta for x in tensors_in((*args, *kwargs.values()))):
        args, kwargs = devices.plain_copy_on_cpu((keys, args, kwargs))
        schemas.overload(name)(*args, **kwargs)
    else:
        displaced(keys, args, kwargs)
