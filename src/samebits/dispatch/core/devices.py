"""Which devices a call is about, and how it is carried from a GPU to the CPU."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock import BELOW, Call, StockKernel
from samebits.primitives import backend
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import tensors_in

ArgumentKey = int | str  # of a positional argument, or of a keyword

SUPPORTED = backend.DEVICE_TYPES

_CPU = torch.device("cpu")
_CPU_KEYS = {
    f"{layout}CUDA": torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, f"{layout}CPU"))
    for layout in ("", "Sparse", "SparseCsr")
}
_INPUT_KINDS = {
    "Undefined": "factory",
    **{
        layout + device: inputs if device == "Meta" else inputs + kind
        for device, inputs in (("CPU", ""), ("CUDA", "cuda "), ("Meta", "meta"))
        for layout, kind in (("", "dense"), ("Sparse", "sparse"), ("SparseCsr", "sparse"))
        if device != "CUDA" or "cuda" in SUPPORTED
    },
}
input_kinds: dict[int, str] = {}
"""By the bits of the dispatch keys, for calls without a `device`."""


def input_kind(keys: Any, kwargs: dict[str, Any]) -> str:
    """Which kind of tensors a call is about: dense, sparse, either on cuda, meta, or other."""
    raw = keys.raw_repr()
    inputs = input_kinds.get(raw)
    if inputs is None:
        inputs = input_kinds[raw] = _INPUT_KINDS.get(
            (keys & BELOW).highestPriorityTypeId().name, "other"
        )
    if inputs == "factory":
        inputs = "dense" if kwargs.get("layout") in (None, torch.strided) else "other"
    device = kwargs.get("device")
    if device is None or device.type == "cpu":
        return inputs
    if device.type not in SUPPORTED:
        return "meta" if device.type == "meta" else "other"
    return f"cuda {inputs}" if inputs in ("dense", "sparse") else inputs


def _mapped(call: Call, change: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def each(x: Any) -> Any:
        return [each(item) for item in x] if isinstance(x, (list, tuple)) else change(x)

    _, args, kwargs = call
    return tuple(map(each, args)), {name: each(x) for name, x in kwargs.items()}


def _at(call: Call, arguments: Iterable[ArgumentKey]) -> list[Tensor]:
    return tensors_in([call[2][p] if isinstance(p, str) else call[1][p] for p in arguments])


def on_one_device(call: Call, written: Collection[ArgumentKey]) -> Call:
    """The call with all its tensors on one device. Only 0-dim inputs may come from the CPU."""
    keys, args, kwargs = call
    tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
    if len({x.device for x in tensors}) < 2:
        return call
    found = {x.device for x in tensors if x.ndim or not x.is_cpu}
    found |= {x.device for x in _at(call, written)}
    if len(found) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{' and '.join(sorted(map(str, found), reverse=True))}!"
        )
    (device,) = found

    def moved(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x.is_cpu):
            return x
        return torch.full((), x.item(), dtype=x.dtype, device=device)  # a copy would wait

    with bypass():
        return keys, *_mapped(call, moved)


def _for_cpu(x: Any) -> Any:
    if isinstance(x, torch.device):
        return _CPU
    if isinstance(x, torch.Generator) and x.device != _CPU:
        return None
    return x.cpu() if isinstance(x, Tensor) else x


def plain_copy_on_cpu(call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call above autograd, whose tensors need not have memory of their own."""
    return _mapped(call, _for_cpu)


def copy_on_cpu(call: Call) -> Call:
    """The same call on the CPU, with tensors that are laid out and overlap as the given ones do."""
    memories: dict[int, Any] = {}
    copies: dict[int, Tensor] = {}

    def copied(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x.is_cuda) or x.layout is not torch.strided:
            return _for_cpu(x)
        if x._is_zerotensor():
            return torch.zeros_like(x, device=_CPU)
        if id(x) not in copies:
            storage = x.untyped_storage()
            if storage._cdata not in memories:
                memories[storage._cdata] = storage.cpu()
            layout = x.storage_offset(), x.shape, x.stride()
            copy = x.new_empty(0, device=_CPU).set_(memories[storage._cdata], *layout)
            copy = copy.conj() if x.is_conj() else copy
            copies[id(x)] = copy._neg_view() if x.is_neg() else copy
        return copies[id(x)]

    keys = _CPU_KEYS.get((call[0] & BELOW).highestPriorityTypeId().name, call[0])
    with bypass():
        return keys, *_mapped(call, copied)


def through_cpu(kernel: StockKernel, call: Call, written: Collection[ArgumentKey]) -> Any:
    """Runs PyTorch's CPU kernel for a call on a GPU."""
    _, args, kwargs = call
    devices = [x.device for x in tensors_in((*args, *kwargs.values())) if x.is_cuda]
    device = kwargs.get("device") or next(iter(devices), _CPU)
    copy = copy_on_cpu(call)
    result = kernel(*copy)
    originals = {}
    with bypass():
        for target, value in zip(_at(call, written), _at(copy, written), strict=True):
            if target.shape != value.shape:
                target.resize_(value.shape)
            originals[id(value)] = target.copy_(value)

        def back(x: Any) -> Any:
            if isinstance(x, (list, tuple)):
                return type(x)(map(back, x))
            if not isinstance(x, Tensor):
                return x
            return originals[id(x)] if id(x) in originals else x.to(device)

        return back(result)
