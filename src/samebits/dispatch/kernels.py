"""The Python kernels that PyTorch's dispatcher calls."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.dispatch import foreign, refusal, rehearsal, schemas, stock, strange_modes
from samebits.dispatch.catalogue import Entry
from samebits.dispatch.patching import is_active
from samebits.dispatch.spellings import Doubtful, spell
from samebits.dispatch.stock import Call
from samebits.errors import UnsupportedOpError
from samebits.ops.declare import Defer, Inputs, bypass, is_unchecked, thread
from samebits.primitives.cpu.modes import is_default as _has_default_mode

Kernel = Callable[..., Any]

shortcuts_allowed = True
"""Off while ops are watched: a shortcut calls none, and only the CPU takes it."""

_autocast_is_on = torch._C._is_any_autocast_enabled
_ROUTES = {
    "CPU": "dense",
    "Undefined": "factory",
    "SparseCPU": "sparse",
    "SparseCsrCPU": "sparse",
    "Meta": "meta",
    "SparseMeta": "meta",
    "SparseCsrMeta": "meta",
}
_PLAIN = functools.reduce(
    operator.or_,
    (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        for key in ("CPU", "BackendSelect", "ADInplaceOrView", "AutogradCPU")
    ),
).raw_repr()
_COEFFICIENTS = ("alpha", "beta", "value")
_routes: dict[int, str] = {}
_BAD_INPUT = (RuntimeError, LookupError, ValueError, TypeError, ArithmeticError, AttributeError)


def _route(keys: Any, kwargs: dict[str, Any]) -> str:
    """Which kind of tensors a call is about: dense, sparse, meta, or other."""
    raw = keys.raw_repr()
    route = _routes.get(raw)
    if route is None:
        backend = (keys & stock.BELOW).highestPriorityTypeId()
        route = _routes[raw] = _ROUTES.get(backend.name, "other")
    device = kwargs.get("device")
    if device is not None and device.type != "cpu":
        return "meta" if device.type == "meta" else "other"
    if route == "factory":
        return "dense" if kwargs.get("layout") in (None, torch.strided) else "other"
    return route


def _is_complex(values: Any) -> bool:
    return any(
        isinstance(x, complex) or getattr(getattr(x, "dtype", x), "is_complex", None) is True
        for x in refusal.leaves(values)
    )


def is_random(name: str) -> bool:
    op, _, overload = name.partition(".")
    tags = torch._C._get_operation_overload(op, overload)[2]
    types = [kind for _, kind in schemas.signature(name).inputs]
    return torch.Tag.nondeterministic_seeded in tags or "Optional[Generator]" in types


class Operator:
    """One overload below autograd: runs our implementation, or else refuses."""

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self.entry = name, entry
        self.stock = stock.below(name)

    def implementation(self, on: Inputs) -> Kernel | None:
        declaration = self.entry.declarations.get(on)
        if declaration is None:
            return None
        if declaration.implementation is None:
            return lambda *args, **kwargs: Defer()
        return spell(declaration.implementation, self.name, self.entry.origins.get(on))

    @functools.cached_property
    def implementations(self) -> dict[str, Kernel | None]:
        return {on: self.implementation(on) for on in ("dense", "complex", "sparse")}

    @functools.cached_property
    def integers_pass(self) -> bool:
        return not is_random(self.name)

    @functools.cached_property
    def written(self) -> list[int | str]:
        """The places, or keywords, of the arguments that the op writes."""
        return [
            argument.name if argument.kwarg_only else i
            for i, argument in enumerate(schemas.handle(self.name).schema().arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]

    @functools.cached_property
    def scalars(self) -> list[tuple[rehearsal.Place, bool]]:
        return rehearsal.scalar_places(self.name)

    @functools.cached_property
    def first_scalar(self) -> float:
        return min((place for place, _ in self.scalars if isinstance(place, int)), default=math.inf)

    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.bypass or (stock.open_blocks and stock.is_chosen()):
            return self.stock(keys, args, kwargs)
        if not _has_default_mode():
            return strange_modes.call_in_default(self.kernel, keys, *args, **kwargs)
        if _autocast_is_on() and self.entry.declarations:  # our own nested ops must not be cast
            with torch._C._DisableAutocast():
                return self.kernel(keys, *args, **kwargs)
        route = _routes.get(keys.raw_repr())
        if route != "dense" or "device" in kwargs:
            route = _route(keys, kwargs)
        function = self.implementations.get(route)
        if function is None:
            return self.unvouched((keys, args, kwargs), route)
        if (kwargs or len(args) > self.first_scalar) and rehearsal.has_huge_scalar(
            self.scalars, args, kwargs
        ):
            self.raise_as_stock((keys, args, kwargs))
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            return self.recover((keys, args, kwargs), route, error)
        if type(result) is Tensor:
            return result
        return self.finish((keys, args, kwargs), route, result)

    def untouched_kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's kernel, for any tensors, but with its inputs read before it writes."""
        if not is_active():
            return self.stock(keys, args, kwargs)
        if not _has_default_mode():
            return strange_modes.call_in_default(self.untouched_kernel, keys, *args, **kwargs)
        return self.stock(keys, self.read_first(args, kwargs), kwargs)

    def finish(self, call: Call, route: str, result: Any) -> Any:
        if result is NotImplemented:
            return self.unvouched(call, route)
        if type(result) is Defer:
            keys, args, kwargs = call
            if result.args:
                args, kwargs = result.args, result.kwargs
            return self.stock(keys, self.read_first(args, kwargs), kwargs)
        return result

    def read_first(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Copies the inputs that share memory with an output in a way that PyTorch cannot judge.

        It raises for dense tensors that overlap in part; others it would read while it writes.
        """
        for place in self.written:
            out = kwargs[place] if isinstance(place, str) else args[place]
            if isinstance(out, Tensor):
                args = tuple([_apart(x, out) for x in args])
        return args

    def recover(self, call: Call, route: str, error: Exception) -> Any:
        if isinstance(error, Doubtful):
            self.raise_as_stock(call)
            return error.store()
        if type(error) is NotImplementedError:
            return self.unvouched(call, route, str(error))
        if isinstance(error, UnsupportedOpError):
            raise UnsupportedOpError(f"{self.name} cannot run, because {error}") from None
        keys, args, kwargs = call
        if args and isinstance(args[0], Tensor) and args[0]._is_zerotensor() and not self.written:
            # PyTorch gives such zeros memory before any op but add.Scalar, mul.Scalar and a few.
            return self.kernel(keys, torch.zeros_like(args[0]), *args[1:], **kwargs)
        if isinstance(error, _BAD_INPUT) and not is_unchecked(error):
            self.raise_as_stock(call)
        raise error

    def raise_as_stock(self, call: Call) -> None:
        rehearsal.rehearse(self.stock, call, self.written)

    def unvouched(self, call: Call, route: str, reason: str = "") -> Any:
        keys, args, kwargs = call
        if route == "meta" or self.is_allowed():
            return self.stock(*call)
        values = (*args, *kwargs.values())
        # Beside integer tensors, PyTorch converts a real coefficient to their dtype.
        others = (x for k, x in kwargs.items() if k not in _COEFFICIENTS or type(x) is not float)
        has_floats = refusal.touches_floats((*args, *others) if self.entry.declarations else values)
        function = self.implementations["complex"]
        if route == "dense" and function and (has_floats or kwargs) and _is_complex(values):
            try:
                result = function(*args, **kwargs)
            except Exception as error:
                return self.recover(call, "complex", error)
            return self.finish(call, "complex", result)
        if self.integers_pass and not (has_floats or reason):
            # Integers are the same everywhere. The result is judged too: erf(1) is a float.
            result = self.stock(keys, self.read_first(args, kwargs), kwargs)
            if refusal.touches_floats((result,)) and not isinstance(result, float):
                refusal.refuse(self.name, (*values, result))
            return result
        if route in ("dense", "complex") and self.entry.declarations and not refusal.warn_only:
            self.raise_as_stock(call)  # bad input is not a matter of reproducibility
        return refusal.refuse_or_run(self.name, self.stock, call, reason)

    def is_allowed(self) -> bool:
        if self.name.startswith("aten::"):
            return False
        return foreign.is_allowed(self.name) or schemas.is_composite(self.name)


def _apart(x: Any, out: Tensor) -> Any:
    if isinstance(x, list):
        return [_apart(item, out) for item in x]
    if rehearsal.shares_memory(x, out) and not (rehearsal.is_dense(x) and rehearsal.is_dense(out)):
        return x.clone()
    return x


def _needs_no_graph(keys: Any, args: tuple[Any, ...]) -> bool:
    """Whether no gradient, transform, subclass or mode stands between here and the CPU."""
    if keys.raw_repr() | _PLAIN != _PLAIN or forward_ad._current_level >= 0 or _autocast_is_on():
        return False
    return not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))


def graph_kernel(name: str, entry: Entry, displaced: stock.StockKernel) -> Kernel:
    """The kernel of an op that we take apart above autograd."""
    implementation = entry.declarations["graph"].implementation
    assert implementation
    function = spell(implementation, name, entry.origins.get("graph"))
    dense = entry.declarations.get("dense") if schemas.is_composite(name) else None
    shortcut = dense.implementation if dense and "dense" not in entry.origins else None

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.bypass or (stock.open_blocks and stock.is_chosen()):
            return displaced(keys, args, kwargs)
        if not _has_default_mode():
            return strange_modes.call_in_default(kernel, keys, *args, **kwargs)
        try:
            result = NotImplemented
            if shortcut and shortcuts_allowed and _needs_no_graph(keys, args):
                result = shortcut(*args, **kwargs)
            if result is NotImplemented:
                result = function(*args, **kwargs)
        except (*_BAD_INPUT, Doubtful) as error:
            if isinstance(error, UnsupportedOpError) or is_unchecked(error):
                raise
            with bypass(), torch.no_grad(), torch.random.fork_rng(devices=[]):
                try:
                    displaced(
                        keys,
                        _detached(args),
                        dict(zip(kwargs, _detached(kwargs.values()), strict=True)),
                    )
                except _BAD_INPUT as stock_error:
                    raise stock_error from None
            if isinstance(error, Doubtful):
                return error.store()
            if type(error) is not NotImplementedError:
                raise
            call = (keys, args, kwargs)
            return refusal.refuse_or_run(name, displaced, call, str(error))
        return displaced(keys, args, kwargs) if result is NotImplemented else result

    return kernel


def _detached(values: Any) -> tuple[Any, ...]:
    return tuple(rehearsal.copied(x) for x in values)
