"""Puts our kernels into PyTorch's dispatcher, and takes them out again.

They sit on the BackendSelect key: below autograd, autocast, torch.func and tensor subclasses, above
every backend, and included in every thread.
"""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from samebits.dispatch.core import (
    above_autograd,
    capture,
    carrier,
    catalogue,
    devices,
    fenv,
    kernels,
    overlap,
    schemas,
    stock,
    storages,
)
from samebits.dispatch.overrides import (
    autocast,
    background,
    collectives,
    composites,
    derivatives,
    ordering,
    via_cpu,
    vmap,
)
from samebits.ops.define.declare import ABOVE_TRANSFORMS, Inputs
from samebits.ops.untouched import COMPARING, touches_memory

# The profiler only takes notes. The kernels of prims, and our own, only call other ops.
HARMLESS_NAMESPACES = {"profiler", "prims", "samebits"}

Registration = tuple[str, str, kernels.Kernel]  # op, dispatch key, kernel

_CUDA_LAYOUTS: dict[Inputs, str] = {"cuda": "", "cuda sparse": "Sparse"}

_lock = stock.lock_for_forks()


def _runs_on_cuda(name: str, layout: str) -> bool:
    """Where only the CPU has a kernel of its own, CUDA's is a composite."""
    has_cuda = "cuda" in devices.SUPPORTED and schemas.has_kernel("aten::mm", "CUDA")
    return has_cuda and any(schemas.has_kernel(name, layout + key) for key in ("CUDA", "CPU"))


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
    found = autocast.kernels() + vmap.kernels() + derivatives.registrations()
    for name, entry in catalogue.aten().items():
        if "autograd" in entry.declarations:
            for key, stock_key in _autograd_keys(name).items():
                displaced = ordering.fixed(name, stock.displaced(name, stock_key))
                found.append(
                    (name, key, above_autograd.autograd_kernel(name, entry, displaced, "autograd"))
                )
        for on, layout in _CUDA_LAYOUTS.items():
            if on in entry.declarations and _runs_on_cuda(name, layout):
                key = f"{layout}CUDA"
                found.append((name, key, kernels.cuda_kernel(name, entry, on, key)))
        if "cuda autograd" in entry.declarations:
            displaced = stock.displaced(name, "AutogradCUDA")
            kernel = above_autograd.autograd_kernel(name, entry, displaced, "cuda autograd")
            found.append((name, "AutogradCUDA", kernel))
        if not schemas.is_composite(name) and _needs_kernel(name, entry):
            found.append((name, "BackendSelect", kernels.Operator(name, entry).kernel))
        elif not schemas.is_composite(name) and _writes_in_some_order(name, entry):
            found.append((name, "BackendSelect", kernels.Operator(name, entry).untouched_kernel))
    ormqr = ordering.ormqr(stock.displaced("aten::ormqr", "AutogradCPU"))
    found.append(("aten::ormqr", "Autograd", _kernel(ormqr)))
    for name in sorted(ordering.COMPOSITES - catalogue.aten().keys()):
        for key, stock_key in _autograd_keys(name).items():
            found.append(
                (name, key, _kernel(ordering.fixed(name, stock.displaced(name, stock_key))))
            )
    return found


def _kernel(call: stock.StockKernel) -> kernels.Kernel:
    return lambda keys, /, *args, **kwargs: call(keys, args, kwargs)


class Registrations:
    """The kernels that we have put in. Each is noted only once it is in, in case of Ctrl-C."""

    def __init__(self) -> None:
        self._libraries: dict[str, Any] = {}
        self._has_own = False
        self._judged: set[str] = set()
        self._taken: set[tuple[str, str]] = set()
        self.carried: list[str] = []
        """The dispatch keys of the devices that PyTorch has, and that go through the CPU."""
        self._guarded: set[str] = set()
        self._guarded_composites: set[str] = set()

    def register(self, name: str, key: str, kernel: kernels.Kernel) -> None:
        namespace, _, op = name.partition("::")
        if namespace not in self._libraries:
            self._libraries[namespace] = schemas.new_library(namespace)
        capture.hide_from_dynamo(kernel)
        self._libraries[namespace].impl(op, key, kernel, True)
        self._taken.add((name, key))

    def guard(self, names: Iterable[str], *, again: bool = False) -> None:
        """Takes over or refuses the ops of other libraries, and those that joined ATen late."""
        with _lock, overriding():
            for name in names:
                if name in catalogue.libraries():
                    self._take_over(name)
                    continue
                if (again or name not in self._guarded) and _is_unknown(name):
                    kernel = collectives.kernel_of(name)
                    kernel = kernel or kernels.Operator(name, catalogue.Entry()).kernel
                    self.register(name, "BackendSelect", kernel)
                    self._guarded.add(name)
                if name not in self._guarded_composites and _is_unreviewed_composite(name):
                    self.register(name, schemas.COMPOSITE, composites.guard(name))
                    self._guarded_composites.add(name)

    def _take_over(self, name: str) -> None:
        """For another library's op that we have declared."""
        if not _is_judged(name):
            return
        entry = catalogue.libraries()[name]
        if (name, "BackendSelect") not in self._taken:
            for backend in (*map(str.upper, devices.SUPPORTED), *self.carried):
                for registration in autocast.kernels_of(backend, [name]):
                    self.register(*registration)
            self.register(name, "BackendSelect", kernels.Operator(name, entry).kernel)
        if schemas.is_composite(name) and (name, schemas.COMPOSITE) not in self._taken:
            operator = kernels.Operator(name, entry, stock.displaced(name, "CPU"))
            self.register(name, schemas.COMPOSITE, operator.kernel)

    def guard_all(self) -> None:
        """ATen's ops do not change once they are there, and a generator's steps each come here."""
        names = [name for name in schemas.all_names() if name not in self._judged]
        self.guard(names)
        self._judged.update(name for name in names if name.startswith("aten::"))
        self.guard_devices(names)

    def guard_devices(self, names: Sequence[str] = ()) -> None:
        """Sends a new device's ops through the CPU, and looks at these again for the known ones."""
        with _lock, overriding():
            for key in via_cpu.present():
                chosen = names if key in self.carried else schemas.all_names()
                for registration in via_cpu.registrations(key, chosen, self._taken):
                    self.register(*registration)
                self.carried = [*{*self.carried, key}]

    def note_kernel(self, name: str, key: str) -> None:
        """A device has registered a kernel, which may have taken the place of ours."""
        with _lock:
            self._taken.discard((name, key))
            self.guard_devices([name])

    def guard_comparisons(self) -> None:
        """PyTorch's may read a subnormal as zero. A kernel costs time, so they get it only now."""
        self._guard_untouched(COMPARING.__contains__)

    def guard_memory(self) -> None:
        """So, once a storage has been shrunk, do all that would read or write past its end."""
        self._guard_untouched(touches_memory)

    def _guard_untouched(self, is_wanted: Callable[[str], bool]) -> None:
        with _lock:
            for name, entry in catalogue.aten().items():
                dense = entry.declarations.get("dense")
                if not dense or dense.composed or not is_wanted(schemas.family(name)):
                    continue
                if not (schemas.is_composite(name) or schemas.has_kernel(name, "BackendSelect")):
                    kernel = kernels.Operator(name, entry).untouched_kernel
                    self.register(name, "BackendSelect", kernel)

    def install(self) -> None:
        with _lock, overriding():
            if not self._has_own:
                for registration in _aten_registrations():
                    self.register(*registration)
                self._has_own = True
            self.guard_all()
            fenv.on_first_sight[:] = self.guard_comparisons, fenv.warn
            storages.on_first_sight[:] = [self.guard_memory]
            if storages.shrunken:
                self.guard_memory()
            carrier.on_first_sight[:] = [lambda: self.guard_devices(schemas.all_names())]

    def remove(self) -> None:
        """PyTorch's dispatcher has no lock, and a call fails if its kernel goes while it is under
        way. So unless this is Python's only thread, the kernels stay, and pass calls on.
        """
        background.drain_all()
        autocast.clear_cache()
        with _lock:
            fenv.on_first_sight.clear()
            storages.on_first_sight.clear()
            carrier.on_first_sight.clear()
            if len(sys._current_frames()) == 1:
                self.unregister()

    def unregister(self) -> None:
        with _lock:
            self._judged = set()
            self._has_own, self._guarded, self._guarded_composites = False, set(), set()
            self._taken, self.carried = set(), []
            while self._libraries:
                self._libraries.popitem()[1].reset()

    def __bool__(self) -> bool:
        return bool(self._libraries)


registrations = Registrations()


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


def _writes_in_some_order(name: str, entry: catalogue.Entry) -> bool:
    """Whether an overlap, of the destination with an input or with itself, could show."""
    signature = schemas.signature(name)
    writes = bool(signature.outs or signature.mutates_first)
    return writes and not entry.declarations["dense"].composed and overlap.depends_on_order(name)


@contextlib.contextmanager
def overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield
