"""Puts the declared derivatives in the place of PyTorch's.

Each kernel does what PyTorch generates from its own formulas: it adds one node to the graph, and
passes the op itself on. So a tracer, a mode or a subclass still sees the op. torch.func runs the
kernel once for each of its levels, which is why the node is of the kind that knows only one.
"""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from samebits.dispatch.core import above_autograd, catalogue, kernels, schemas, stock
from samebits.dispatch.core.stock import is_active
from samebits.ops.define.partials import DERIVATIVES, Derivative

_without_overrides = torch._C.DisableTorchFunction
_is_in_transform = torch._C._are_functorch_transforms_active
_records, _any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad


class _Overload:
    def __init__(self, name: str, derivative: Derivative) -> None:
        self.name, self.derivative = name, derivative
        self.in_place = schemas.signature(name).mutates_first
        self._stock = stock.displaced(name, "AutogradCPU")
        self._below = above_autograd.BelowAutograd(name, catalogue.aten()[name]).call

    @functools.cached_property
    def _defaults(self) -> list[tuple[str, Any]]:
        return [(a.name, a.default_value) for a in schemas.handle(self.name).schema().arguments]

    @functools.cached_property
    def _apply(self) -> Any:
        title = schemas.family(self.name).title().replace("_", "")  # names the node
        return type(title, (_Node,), {}).apply  # type: ignore[attr-defined]

    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_active():
            return self._stock(keys, args, kwargs)
        if (_records() and _any_requires_grad(*args)) or forward_ad._current_level >= 0:
            with _without_overrides():
                return self._differentiate(keys, args, kwargs)
        if not self.in_place:
            return self._below(keys, args, kwargs)
        if args[0].is_inference():  # which PyTorch does not let change
            return self._stock(keys, args, kwargs)
        result = self.run(keys, args, kwargs)
        torch._C._increment_version((result,))
        return result

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._below(keys, args, kwargs)
        return args[0] if self.in_place else result  # torch.func would wrap it anew

    def _differentiate(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        derivative, count = self.derivative, len(self.derivative.variables)
        given = [*args, *(kwargs.get(k, x) for k, x in self._defaults[len(args) :])]
        if _records() and (
            _any_requires_grad(*given[count:]) or (self.in_place and _is_of_leaf(args[0]))
        ):
            return self._stock(keys, args, kwargs)  # it raises
        values = dict(zip(derivative.arguments, given, strict=False))
        if self.in_place:
            values[derivative.arguments[0]] = args[0].clone()
        if "shape" in derivative.gradient_reads:
            values["shape"] = args[0].shape
        call = _Call(self, (keys, args, kwargs), values)
        if not _is_in_transform():
            return self._apply(*given[:count], call)
        call.modes = _records(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return self._apply(*given[:count], call)


def _is_of_leaf(x: Tensor) -> bool:
    return x.requires_grad and (x if x._base is None else x._base).is_leaf


@dataclasses.dataclass
class _Call:
    overload: _Overload
    call: stock.Call
    values: dict[str, Any]
    modes: tuple[bool, bool] | None = None
    """Whether each mode of autograd is on. A node turns both off, but outer levels need them."""


@contextlib.contextmanager
def _modes(backward: bool, forward: bool) -> Iterator[None]:
    with torch.set_grad_enabled(backward), forward_ad._set_fwd_grad_enabled(forward):
        yield


class _Node(_SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, *variables: Any) -> Any:
        call: _Call = variables[-1]
        overload, values = call.overload, call.values
        if call.modes:
            with _modes(*call.modes):
                result = overload.run(*call.call)
        else:
            result = overload.run(*call.call)
        ctx.derivative = derivative = overload.derivative
        if isinstance(result, tuple):
            values.update(zip(derivative.results, result, strict=False))
            ctx.mark_non_differentiable(*result[len(derivative.results) :])
        else:
            values[derivative.results[0]] = result
        if overload.in_place:
            ctx.mark_dirty(result)
        read = {name: values[name] for name in derivative.gradient_reads if name in values}
        ctx.saved_names = [name for name, x in read.items() if isinstance(x, Tensor)]
        ctx.save_for_backward(*map(read.pop, ctx.saved_names))
        ctx.constants = read
        ctx.set_materialize_grads(False)
        if forward_ad._current_level >= 0:
            # Not kept in `ctx` itself, from where the results would keep their own node alive.
            ctx.call, ctx.result_count = (
                weakref.ref(call),
                len(result) if type(result) is tuple else 1,
            )
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        derivative, wanted = ctx.derivative, ctx.needs_input_grad
        if all(grad is None for grad in grads):
            return (None,) * len(wanted)
        values = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True), **ctx.constants)
        values.update(zip(derivative.grads, grads, strict=False), wanted=wanted)
        with _without_overrides():
            return *derivative.gradients(values), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        derivative, call = ctx.derivative, ctx.call()
        values, in_place = dict(call.values), call.overload.in_place
        with forward_ad._set_fwd_grad_enabled(True):
            for name, tangent in zip(derivative.variables, tangents, strict=False):
                values[name], values[f"d{name}"] = _unpacked(values[name], tangent, in_place)
            found = derivative.tangents(values)
            if in_place and tangents[0] is not None:
                found = [tangents[0].copy_(found[0])]
        return *found, *[None] * (ctx.result_count - len(found))


def _unpacked(x: Tensor | None, tangent: Tensor | None, is_overwritten: bool) -> tuple[Any, Any]:
    """The primal and the tangent. `unpack_dual` would renumber the nodes that have made them."""
    if x is None:
        return None, None
    if tangent is None:  # zeros that PyTorch leaves out of sums and products
        return x, torch._efficientzerotensor(x.shape, dtype=x.dtype, device=x.device)
    return torch.ops.aten._fw_primal(x, 0), tangent.clone() if is_overwritten else tangent


def registrations() -> list[tuple[str, str, kernels.Kernel]]:
    """Each kernel with its op and its dispatch key."""
    found, entries = [], catalogue.aten()  # which imports the declarations
    for declared, derivative in DERIVATIVES.items():
        op, dot, overload = declared.partition(".")
        for name in (declared, f"{op}_{dot}{overload}"):
            if name in entries:
                found.append((name, "Autograd", _Overload(name, derivative).kernel))
    return found
