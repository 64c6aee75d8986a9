"""Puts our kernels into PyTorch's dispatcher, and takes them out again.

They sit on the BackendSelect key: below autograd, autocast, torch.func and tensor subclasses, above
every backend, and included in every thread.
"""

import contextlib
import functools
import operator
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from samebits.dispatch.core import catalogue, fenv, idle, kernels, schemas, stock
from samebits.dispatch.overrides import (
    autocast,
    background,
    collectives,
    composites,
    ordering,
    vmap,
)
from samebits.dispatch.patches.patching import wrapped
from samebits.ops.define.declare import ABOVE_TRANSFORMS
from samebits.ops.untouched import COMPARING

# The profiler only takes notes. The kernels of prims, and our own, only call other ops.
HARMLESS_NAMESPACES = {"profiler", "prims", "samebits"}

Registration = tuple[str, str, kernels.Kernel]  # op, dispatch key, kernel

_lock = stock.lock_for_forks()


def _autograd_keys(name: str) -> dict[str, str]:
    """The keys of an implementation above autograd, each with that of its stock kernel."""
    if not schemas.is_composite(name):
        return {"Autograd": "AutogradCPU"}
    # torch.func takes composites apart by itself, calling their C++ code directly.
    keys = {schemas.COMPOSITE: "CPU", "FuncTorchBatched": "CPU"}
    transforms = ("FuncTorchBatched", "FuncTorchDynamicLayerFrontMode")
    if name in ABOVE_TRANSFORMS:
        keys[transforms[1]] = transforms[1]
    return keys | {key: key for key in transforms if schemas.has_kernel(name, key)}


@functools.cache
def _aten_registrations() -> list[Registration]:
    """Worked out once, before any of them displaces a kernel of PyTorch's."""
    found = autocast.kernels() + vmap.kernels()
    for name, entry in catalogue.aten().items():
        if "autograd" in entry.declarations:
            for key, stock_key in _autograd_keys(name).items():
                displaced = ordering.fixed(name, stock.displaced(name, stock_key))
                found.append(
                    (name, key, kernels.autograd_kernel(name, entry, displaced, "autograd"))
                )
        if "cuda" in entry.declarations and schemas.has_kernel(name, "CUDA"):
            found.append((name, "CUDA", kernels.cuda_kernel(name, entry)))
        if "cuda autograd" in entry.declarations:
            displaced = stock.displaced(name, "AutogradCUDA")
            kernel = kernels.autograd_kernel(name, entry, displaced, "cuda autograd")
            found.append((name, "AutogradCUDA", kernel))
        if not schemas.is_composite(name) and _needs_kernel(name, entry):
            found.append((name, "BackendSelect", kernels.Operator(name, entry).kernel))
        elif not schemas.is_composite(name) and _may_read_what_it_wrote(name, entry):
            found.append((name, "BackendSelect", kernels.Operator(name, entry).untouched_kernel))
    for name in sorted(ordering.COMPOSITES - catalogue.aten().keys()):
        for key, stock_key in _autograd_keys(name).items():
            found.append(
                (name, key, _kernel(ordering.fixed(name, stock.displaced(name, stock_key))))
            )
    return found


def _kernel(call: stock.StockKernel) -> kernels.Kernel:
    return lambda keys, /, *args, **kwargs: call(keys, args, kwargs)


class Registrations:
    """The kernels that we have put in."""

    def __init__(self) -> None:
        self._libraries: dict[str, Any] = {}
        self._guarded: set[str] = set()
        self._guarded_composites: set[str] = set()

    def register(self, name: str, key: str, kernel: kernels.Kernel) -> None:
        namespace, _, op = name.partition("::")
        if namespace not in self._libraries:
            self._libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "")
        self._libraries[namespace].impl(op, key, kernel, True)

    def guard(self, names: Iterable[str], *, again: bool = False) -> None:
        """Refuses ops of other libraries, and those that joined ATen late."""
        with _lock, _overriding():
            for name in names:
                if (again or name not in self._guarded) and _is_unknown(name):
                    self._guarded.add(name)
                    kernel = collectives.kernel_of(name)
                    kernel = kernel or kernels.Operator(name, catalogue.Entry()).kernel
                    self.register(name, "BackendSelect", kernel)
                if name not in self._guarded_composites and _is_unreviewed_composite(name):
                    self._guarded_composites.add(name)
                    self.register(name, schemas.COMPOSITE, composites.guard(name))

    def guard_all(self) -> None:
        self.guard(schemas.all_names())

    def guard_comparisons(self) -> None:
        """PyTorch's may read a subnormal as zero. A kernel costs time, so they get it only now."""
        with _lock:
            for name in catalogue.aten():
                if schemas.family(name) in COMPARING and not schemas.has_kernel(
                    name, "BackendSelect"
                ):
                    kernel = kernels.Operator(name, catalogue.aten()[name]).untouched_kernel
                    self.register(name, "BackendSelect", kernel)

    def add_own(self) -> None:
        if not self._libraries:
            for registration in _aten_registrations():
                self.register(*registration)

    def remove(self) -> None:
        """PyTorch's dispatcher has no lock, and a call fails if its kernel goes while it is under
        way. So while other threads may be computing, the kernels stay, and pass calls on.
        """
        with _lock:
            fenv.on_first_sight.clear()
            stock.set_dormant(True)
            if idle.apply_if_idle(operator.methodcaller("reset"), self._libraries.values()):
                stock.set_dormant(False)
                self._libraries.clear()
                self._guarded.clear()
                self._guarded_composites.clear()


_registrations = Registrations()


def _is_judged(name: str) -> bool:
    if name.partition("::")[0] in HARMLESS_NAMESPACES or name in collectives.UNTOUCHED:
        return False
    try:
        schemas.handle(name)
    except RuntimeError:  # no schema yet, or an op that only TorchScript has
        return False
    return True


def _is_unknown(name: str) -> bool:
    if name in catalogue.aten() or not _is_judged(name):
        return False
    return not (name.startswith("aten::") and schemas.is_composite(name))


def _is_unreviewed_composite(name: str) -> bool:
    return name not in catalogue.reviewed() and _is_judged(name) and composites.is_unreviewed(name)


def _needs_kernel(name: str, entry: catalogue.Entry) -> bool:
    dense = entry.declarations.get("dense")
    if dense is None or dense.implementation or "sparse" in entry.declarations:
        return True
    return dense.composed and schemas.has_kernel(name, "CUDA")


def _may_read_what_it_wrote(name: str, entry: catalogue.Entry) -> bool:
    dense, signature = entry.declarations["dense"], schemas.signature(name)
    if dense.composed or schemas.family(name) in ("set", "resize_as"):  # these read no values
        return False
    tensors = sum("Tensor" in kind for _, kind in signature.inputs)
    return tensors > signature.mutates_first and bool(signature.outs or signature.mutates_first)


@contextlib.contextmanager
def _overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield


@contextlib.contextmanager
def installed() -> Iterator[None]:
    registrations = _registrations

    def after_lookup(lookup: Any, name: str, module: str) -> Any:
        packet, overloads = lookup(name, module)
        if packet is not None:
            registrations.guard(f"{name}.{overload}".removesuffix(".") for overload in overloads)
        return packet, overloads

    def after_define(define: Any, library: Any, *args: Any, **kwargs: Any) -> Any:
        name = define(library, *args, **kwargs)
        registrations.guard([name if "::" in name else f"{library.ns}::{name}"])
        return name

    def after_impl(
        impl: Any, library: Any, op: Any, fn: Any, dispatch_key: str = "", **kwargs: Any
    ) -> None:
        key = dispatch_key or library.dispatch_key
        if key not in ("BackendSelect", schemas.COMPOSITE, ""):
            return impl(library, op, fn, dispatch_key, **kwargs)
        is_factory = key == "BackendSelect"  # its kernel would take the place of our guard
        with _overriding() if is_factory else contextlib.nullcontext():
            impl(library, op, fn, dispatch_key, **kwargs)
        name = op if isinstance(op, str) else op.name()
        registrations.guard([name if "::" in name else f"{library.ns}::{name}"], again=is_factory)

    def after_load(load: Any, *args: Any) -> None:
        load(*args)
        registrations.guard_all()

    with contextlib.ExitStack() as stack:
        stack.callback(registrations.remove)
        stack.callback(background.drain_all)
        with _lock, _overriding():
            stock.set_dormant(True)  # so that all ops change over at one instant
            registrations.add_own()
            registrations.guard_all()
            fenv.on_first_sight[:] = registrations.guard_comparisons, fenv.warn
            stock.set_dormant(False)
        stack.enter_context(autocast.cached_casts())
        stack.enter_context(wrapped(torch._ops, "_get_packet", after_lookup))
        stack.enter_context(wrapped(torch.library.Library, "define", after_define))
        stack.enter_context(wrapped(torch.library.Library, "impl", after_impl))
        stack.enter_context(wrapped(type(torch.ops), "load_library", after_load))
        yield
