"""The further kernels that a device without kernels of ours needs, once PyTorch has the device.

They close the ways round `BackendSelect`, and take over the ops that are elsewhere left alone.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import carrier, catalogue, devices, kernels, schemas, stock
from samebits.dispatch.core.kernels import Kernel
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides import autocast

Registration = tuple[str, str, Kernel]  # op, dispatch key, kernel
Taken = Container[tuple[str, str]]  # the ops and keys that have a kernel of ours

_BUILT_IN = ("MPS", "CUDA")
"""Every Mac has MPS, used or not. These have all their kernels when PyTorch is imported, so ours
can take their places, and the CPU's ops lose no time. Other devices may register more later."""

_WITH_FLOAT64 = ("linalg_matrix_rank", "linalg_pinv")
"""Composites whose tolerances are float64, or on MPS float32. Each reads its matrix once."""

_TRANSPOSES = ("TBackward0", "TransposeBackward0", "PermuteBackward0")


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


def _without_forward_mode(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("PyTorch's lazy device crashes on forward-mode derivatives")


def _composite_on_cpu(name: str) -> Kernel:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        op, outs = schemas.overload(name), schemas.signature(name).outs
        if outs:
            return devices.through_cpu(lambda _, a, k: op(*a, **k), (keys, args, kwargs), outs)
        copies, options = devices.plain_copy_on_cpu((keys, args, kwargs))
        return op(*copies, **options).to(args[0].device)

    return kernel


def _is_transposed(x: Tensor) -> bool:
    return x.ndim == 2 and x.grad_fn is not None and x.grad_fn.name() in _TRANSPOSES


def _with_transposes(name: str) -> Kernel:
    """A product's gradient is worked out transposed for a factor that is, as a linear layer's
    weight is. A functionalised tensor has no strides to show that, so the bits would be the CPU's,
    but the receipt would not.
    """
    own = stock.displaced(name, "AutogradCPU")

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (torch.is_grad_enabled() and any(map(_is_transposed, args[-2:]))):
            return own(keys, args, kwargs)
        devices.common_device((keys, args, kwargs), ())
        # Autograd runs the later copy first, and the gradients have to arrive from left to right.
        copies = [x.mT.cpu().mT if _is_transposed(x) else x.cpu() for x in reversed(args)]
        return schemas.overload(name)(*reversed(copies), **kwargs).to(args[-1].device)

    return kernel


def _routes(name: str, key: str, taken: Taken) -> Iterator[Registration]:
    """Where the device takes an op apart, or differentiates it, and the CPU does it otherwise."""
    entry, above = catalogue.aten().get(name), f"Autograd{key}"
    is_composite, has_own = schemas.is_composite(name), schemas.has_kernel(name, key)
    if (name, above) not in taken:
        if (name, key) == ("aten::_make_dual", "Lazy"):
            yield _in_place_of(name, above, _without_forward_mode)
        elif is_composite and schemas.family(name) in _WITH_FLOAT64:
            yield _in_place_of(name, above, _composite_on_cpu(name))
        elif name in ("aten::mm", "aten::addmm") and key in devices.FUNCTIONAL:
            yield _in_place_of(name, above, _with_transposes(name))
        elif entry and "cuda autograd" in entry.declarations:
            own = stock.displaced(name, above)
            yield name, above, kernels.autograd_kernel(name, entry, own, "cuda autograd")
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
    names = [name for name in names if name.startswith(("aten::", "samebits::")) and _is_op(name)]
    found = [
        x for name in names for x in (*_routes(name, key, taken), *_takeover(name, key, taken))
    ]
    return found + autocast.kernels_of(
        key, [n for n in names if (n, f"Autocast{key}") not in taken]
    )


def _is_op(name: str) -> bool:
    try:
        schemas.handle(name)
    except RuntimeError:  # it has a kernel, but no schema
        return False
    return True
