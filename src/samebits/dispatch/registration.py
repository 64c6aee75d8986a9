"""Puts our kernels into PyTorch's dispatcher, and takes them out again.

They sit on the BackendSelect key: below autograd, autocast, torch.func and tensor subclasses, above
every backend, and included in every thread.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from samebits.dispatch import autocast, catalogue, kernels, schemas, stock
from samebits.dispatch.patching import wrapped
from samebits.ops.declare import ABOVE_TRANSFORMS

# One only takes notes, and the other is ours.
_HARMLESS_NAMESPACES = {"profiler", "samebits"}

_lock = threading.RLock()
_operators: dict[str, kernels.Kernel] = {}
_graph_kernels: dict[tuple[str, str], kernels.Kernel] = {}


class Registrations:
    """The kernels of one stretch between switching on and switching off."""

    # Another thread may be just about to enter a kernel that is removed, so it is kept a while.
    retired: list[Any] = []  # noqa: RUF012

    def __init__(self) -> None:
        self._libraries: dict[str, Any] = {}
        self._guarded: set[str] = set()
        self._kernels: list[Any] = []

    def register(self, name: str, key: str, kernel: kernels.Kernel) -> None:
        namespace, _, op = name.partition("::")
        if namespace not in self._libraries:
            self._libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "")
        self._libraries[namespace].impl(op, key, kernel, True)
        computed_at = (
            "CPU" if key == schemas.COMPOSITE else "AutogradCPU" if key == "Autograd" else key
        )
        with contextlib.suppress(RuntimeError):  # an op whose schema has not been defined yet
            self._kernels.append(stock.displaced(name, computed_at))

    def add_aten(self) -> None:
        for name, entry in catalogue.aten().items():
            if "graph" in entry.declarations:
                self._add_graph_op(name, entry)
            if not schemas.is_composite(name) and _needs_kernel(name, entry):
                if name not in _operators:
                    _operators[name] = kernels.Operator(name, entry).kernel
                self.register(name, "BackendSelect", _operators[name])

    def _add_graph_op(self, name: str, entry: catalogue.Entry) -> None:
        places = {"Autograd": "AutogradCPU"}
        if schemas.is_composite(name):
            # torch.func takes composites apart by itself, calling their C++ code directly.
            places = {schemas.COMPOSITE: "CPU", "FuncTorchBatched": "CPU"}
            if name in ABOVE_TRANSFORMS or schemas.has_kernel(
                name, "FuncTorchDynamicLayerFrontMode"
            ):
                places["FuncTorchDynamicLayerFrontMode"] = "FuncTorchDynamicLayerFrontMode"
        for key, computed_at in places.items():
            if key == "FuncTorchBatched" and schemas.has_kernel(name, key):
                computed_at = key
            if (name, key) not in _graph_kernels:
                displaced = stock.displaced(name, computed_at)
                _graph_kernels[name, key] = kernels.graph_kernel(name, entry, displaced)
        for key in places:
            self.register(name, key, _graph_kernels[name, key])

    def guard(self, name: str, *, again: bool = False) -> None:
        """Refuses an op of another library, or one that joined ATen late."""
        namespace = name.partition("::")[0]
        if namespace in _HARMLESS_NAMESPACES or name in catalogue.aten():
            return
        with _lock, _overriding():
            if name in self._guarded and not again:
                return
            try:
                if namespace == "aten" and schemas.is_composite(name):
                    return
                schemas.handle(name)
            except RuntimeError:  # no schema yet, or an op that only TorchScript has
                return
            self._guarded.add(name)
            self.register(name, "BackendSelect", kernels.Operator(name, catalogue.Entry()).kernel)

    def guard_all(self) -> None:
        for name in schemas.all_names():
            if name not in self._guarded and not name.startswith("aten::"):
                self.guard(name)

    def remove(self) -> None:
        with _lock:
            for library in self._libraries.values():
                library.reset()
            self._libraries.clear()
            Registrations.retired = self._kernels


def _needs_kernel(name: str, entry: catalogue.Entry) -> bool:
    dense = entry.declarations.get("dense")
    if dense is None or dense.implementation or "sparse" in entry.declarations:
        return True
    return dense.composed and schemas.has_kernel(name, "CUDA")


@contextlib.contextmanager
def _overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield


@contextlib.contextmanager
def installed() -> Iterator[None]:
    registrations = Registrations()

    def after_lookup(lookup: Any, name: str, module: str) -> Any:
        packet, overloads = lookup(name, module)
        if packet is not None and not name.startswith("aten::"):
            for overload in overloads:
                registrations.guard(f"{name}.{overload}".removesuffix("."))
        return packet, overloads

    def after_define(define: Any, library: Any, *args: Any, **kwargs: Any) -> Any:
        name = define(library, *args, **kwargs)
        registrations.guard(name if "::" in name else f"{library.ns}::{name}")
        return name

    def after_impl(
        impl: Any, library: Any, op: Any, fn: Any, dispatch_key: str = "", **kwargs: Any
    ) -> None:
        if (dispatch_key or library.dispatch_key) != "BackendSelect":
            return impl(library, op, fn, dispatch_key, **kwargs)
        with _overriding():  # a factory op's own kernel would take the place of our guard
            impl(library, op, fn, dispatch_key, **kwargs)
        name = op if isinstance(op, str) else op.name()
        registrations.guard(name if "::" in name else f"{library.ns}::{name}", again=True)

    def after_load(load: Any, *args: Any) -> None:
        load(*args)
        registrations.guard_all()

    with contextlib.ExitStack() as stack:
        stack.callback(registrations.remove)
        with _lock, _overriding():
            registrations.add_aten()
            for name, kernel in autocast.kernels().items():
                registrations.register(name, autocast.KEY, kernel)
            registrations.guard_all()
        stack.enter_context(autocast.cached_casts())
        stack.enter_context(wrapped(torch._ops, "_get_packet", after_lookup))
        stack.enter_context(wrapped(torch.library.Library, "define", after_define))
        stack.enter_context(wrapped(torch.library.Library, "impl", after_impl))
        stack.enter_context(wrapped(type(torch.ops), "load_library", after_load))
        yield
