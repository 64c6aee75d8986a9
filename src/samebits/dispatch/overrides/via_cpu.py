"""The further kernels that a device without kernels of ours needs, once PyTorch has the device.

They close the ways round `BackendSelect`, and take over the ops that are elsewhere left alone.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import (
    above_autograd,
    carrier,
    catalogue,
    devices,
    kernels,
    schemas,
    stock,
)
from samebits.dispatch.core.kernels import Kernel
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides import autocast, transposes

Registration = tuple[str, str, Kernel]  # op, dispatch key, kernel
Taken = Container[tuple[str, str]]  # the ops and keys that have a kernel of ours

_BUILT_IN = ("MPS", "CUDA")
"""Every Mac has MPS, used or not. These have all their kernels when PyTorch is imported, so ours
can take their places, and the CPU's ops lose no time. Other devices may register more later."""

_MAKE_DUAL = "aten::_make_dual"

_WITH_FLOAT64 = ("linalg_matrix_rank", "linalg_pinv")
"""Composites whose tolerances are float64, or on MPS float32."""


def present() -> list[str]:
    """The dispatch keys of those devices."""
    is_named = hasattr(torch, torch._C._get_privateuse1_backend_name())
    return [
        key
        for key in devices.CARRIED
        if schemas.has_kernel("aten::empty.memory_format", key)
        or schemas.has_kernel("aten::empty_strided", key)
        or (key == "PrivateUse1" and is_named)
    ]


def device_types() -> list[str]:
    """The names of those that this machine can use."""
    own = torch._C._get_privateuse1_backend_name()
    kinds = [own if key == "PrivateUse1" else key.lower() for key in present()]
    modules = {kind: getattr(torch, kind, None) for kind in kinds}
    return [kind for kind, module in modules.items() if module is None or module.is_available()]


def _in_place_of(name: str, key: str, ours: Kernel) -> Registration:
    own, positions = stock.displaced(name, key), stock.tensor_positions(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_active():
            return ours(keys, *args, **kwargs)
        return own(keys, stock.with_tensors(args, positions), kwargs)

    return name, key, kernel


def _as_on_cpu(name: str, key: str, cpu_key: str) -> Registration:
    cpus, positions = stock.displaced(name, cpu_key), stock.tensor_positions(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return cpus(keys, stock.with_tensors(args, positions), kwargs)

    return _in_place_of(name, key, kernel)


def _without_lazy_duals(key: str) -> Registration:
    own = stock.displaced(_MAKE_DUAL, key)

    def kernel(keys: Any, /, *args: Any) -> Any:
        if args[0].device.type == "lazy":
            raise NotImplementedError("PyTorch's lazy device crashes on forward-mode derivatives")
        return own(keys, args, {})

    return _in_place_of(_MAKE_DUAL, key, kernel)


def _composite_on_cpu(name: str) -> Kernel:
    """For one that has no derivative."""

    def on_cpu(keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return schemas.overload(name)(*args, **kwargs)

    outs = schemas.signature(name).outs
    return lambda keys, /, *args, **kwargs: devices.through_cpu(on_cpu, (keys, args, kwargs), outs)


def _pinv(keys: Any, x: Tensor, /, *, hermitian: bool = False, **tolerances: Any) -> Tensor:
    """The overload that is differentiated, with its tolerances on the CPU."""
    for name, value in tolerances.items():
        if isinstance(value, (int, float)):
            tolerances[name] = torch.tensor(value, dtype=torch.float64, device="cpu")
    return torch.ops.aten.linalg_pinv.atol_rtol_tensor(x, hermitian=hermitian, **tolerances)


def _pinv_by_rcond(keys: Any, x: Tensor, rcond: Any, hermitian: bool = False, /) -> Tensor:
    return _pinv(keys, x, atol=0.0, rtol=rcond, hermitian=hermitian)


_PINV: dict[str, Kernel] = {
    "aten::linalg_pinv": _pinv_by_rcond,
    "aten::linalg_pinv.rcond_tensor": _pinv_by_rcond,
    "aten::linalg_pinv.atol_rtol_float": _pinv,
}


def _routes(name: str, key: str, taken: Taken) -> Iterator[Registration]:
    """Where the device takes an op apart, or differentiates it, and the CPU does it otherwise."""
    entry, above = catalogue.aten().get(name), f"Autograd{key}"
    is_composite, has_own = schemas.is_composite(name), schemas.has_kernel(name, key)
    if (name, above) not in taken:
        if (name, key) == (_MAKE_DUAL, "Lazy"):
            yield from map(_without_lazy_duals, (above, "FuncTorchDynamicLayerFrontMode"))
        elif name in _PINV:
            yield _in_place_of(name, above, _PINV[name])
        elif is_composite and schemas.family(name) in _WITH_FLOAT64:
            yield _in_place_of(name, above, _composite_on_cpu(name))
        elif name in ("aten::mm", "aten::addmm") and key in devices.FUNCTIONAL:
            yield _in_place_of(name, above, transposes.kernel(name))
        elif entry and "cuda autograd" in entry.declarations:
            own = stock.displaced(name, above)
            yield name, above, above_autograd.autograd_kernel(name, entry, own, "cuda autograd")
        elif schemas.has_kernel(name, above) or (
            schemas.has_kernel(name, schemas.COMPOSITE)
            and has_own != schemas.has_kernel(name, "CPU")
        ):
            yield _as_on_cpu(name, above, "AutogradCPU")
    if is_composite and has_own and (name, key) not in taken:
        yield _as_on_cpu(name, key, "CPU")


def _takeover(name: str, key: str, taken: Taken) -> Iterator[Registration]:
    if (name, "BackendSelect") in taken or (name, key) in taken:
        return
    if schemas.is_composite(name) or carrier.stays(name):
        return
    entry = catalogue.aten().get(name) or catalogue.Entry()
    kernel = kernels.Operator(name, entry).untouched_kernel
    if key not in _BUILT_IN:
        yield name, "BackendSelect", kernel
    elif torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, key):
        yield _in_place_of(name, key, kernel)


def registrations(key: str, names: Iterable[str], taken: Taken) -> list[Registration]:
    """Those that the device still lacks for these ops."""
    names = [name for name in names if _is_ours(name) and _is_op(name)]
    found = [
        x for name in names for x in (*_routes(name, key, taken), *_takeover(name, key, taken))
    ]
    return found + autocast.kernels_of(
        key, [n for n in names if (n, f"Autocast{key}") not in taken]
    )


def _is_ours(name: str) -> bool:
    return name.startswith(("aten::", "samebits::")) or name in catalogue.libraries()


def _is_op(name: str) -> bool:
    try:
        schemas.handle(name)
    except RuntimeError:  # it has a kernel, but no schema
        return False
    return True
