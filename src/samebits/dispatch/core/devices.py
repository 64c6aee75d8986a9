"""Which devices a call is about, and how it is carried to the CPU."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock import BELOW, Call, StockKernel
from samebits.primitives import backend
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import tensors_in
from samebits.primitives.via_cpu.mirror import Mirror, sent
from samebits.primitives.via_cpu.transfer import CPU

ArgumentKey = int | str  # of a positional argument, or of a keyword

SUPPORTED = backend.DEVICE_TYPES

CARRIED = [
    *("MPS", "XPU", "Lazy", "XLA", "HPU", "MTIA", "MAIA", "IPU", "VE", "HIP", "PrivateUse1"),
    *["CUDA"] * ("cuda" not in SUPPORTED),
]
"""The dispatch keys of the devices whose ops go through the CPU."""
FUNCTIONAL = ("Lazy", "XLA")
"""Of those, the ones whose views and writes PyTorch turns into copies."""

_LAYOUTS = {"": "dense", "Sparse": "sparse", "SparseCsr": "sparse"}
_DENSE_LAYOUTS = None, torch.strided, torch.jagged  # a factory takes the last for strided
_PREFIXES = {"CPU": "", "CUDA": "cuda ", **dict.fromkeys(CARRIED, "carried ")}
_CPU_KEYS = {
    layout + device: torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, f"{layout}CPU"))
    for layout in _LAYOUTS
    for device in _PREFIXES.keys() - {"CPU"}
}
_INPUT_KINDS = {
    "Undefined": "factory",
    **{f"{layout}Meta": "meta" for layout in _LAYOUTS},
    **{
        layout + device: prefix + kind
        for device, prefix in _PREFIXES.items()
        for layout, kind in _LAYOUTS.items()
    },
}
input_kinds: dict[int, str] = {}
"""By the bits of the dispatch keys, for calls without a `device`."""


def input_kind(keys: Any, kwargs: dict[str, Any]) -> str:
    """Which kind of tensors a call is about: dense or sparse, after "cuda " or "carried " unless
    they are on the CPU; or meta, or other.
    """
    raw = keys.raw_repr()
    inputs = input_kinds.get(raw)
    if inputs is None:
        inputs = input_kinds[raw] = _INPUT_KINDS.get(
            (keys & BELOW).highestPriorityTypeId().name, "other"
        )
    if inputs == "factory":
        inputs = "dense" if kwargs.get("layout") in _DENSE_LAYOUTS else "other"
    device = kwargs.get("device")
    if device is None or device.type == "cpu":
        return inputs
    if device.type == "meta":
        return "meta"
    if device.type not in SUPPORTED and inputs.endswith(("dense", "sparse")):
        return f"carried {inputs.rpartition(' ')[2]}"
    return f"cuda {inputs}" if inputs in ("dense", "sparse") else inputs


def _mapped(call: Call, change: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def each(x: Any) -> Any:
        return [each(item) for item in x] if isinstance(x, (list, tuple)) else change(x)

    _, args, kwargs = call
    return tuple(map(each, args)), {name: each(x) for name, x in kwargs.items()}


def _at(call: Call, arguments: Iterable[ArgumentKey]) -> list[Tensor]:
    return tensors_in([call[2][p] if isinstance(p, str) else call[1][p] for p in arguments])


def _tensors(call: Call) -> list[Tensor]:
    _, args, kwargs = call
    return tensors_in((*args, *kwargs.values()) if kwargs else args)


def common_device(call: Call, written: Collection[ArgumentKey]) -> torch.device | None:
    """The one device of a call's tensors. Only 0-dim inputs may come from the CPU."""
    found = {x.device for x in _tensors(call) if x.ndim or not x.is_cpu}
    found |= {x.device for x in _at(call, written)}
    if len(found) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{' and '.join(sorted(map(str, found), reverse=True))}!"
        )
    return next(iter(found), None)


def on_one_device(call: Call, written: Collection[ArgumentKey]) -> Call:
    """The call with all its tensors on their common device."""
    if len({x.device for x in _tensors(call)}) < 2:
        return call
    device = common_device(call, written)

    def moved(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x.is_cpu):
            return x
        return torch.full((), x.item(), dtype=x.dtype, device=device)  # a copy would wait

    with bypass():
        return call[0], *_mapped(call, moved)


def _for_cpu(x: Any) -> Any:
    if isinstance(x, torch.device):
        return CPU
    if isinstance(x, torch.Generator) and x.device != CPU:
        return None
    return x.cpu() if isinstance(x, Tensor) else x


def plain_copy_on_cpu(call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a call above autograd, whose tensors need not have memory of their own."""
    return _mapped(call, _for_cpu)


def _in_mirror(call: Call, mirror: Mirror) -> Call:
    def copied(x: Any) -> Any:
        return mirror[x] if isinstance(x, Tensor) else CPU if isinstance(x, torch.device) else x

    keys = _CPU_KEYS.get((call[0] & BELOW).highestPriorityTypeId().name, call[0])
    return keys, *_mapped(call, copied)


def with_cpu_generators(call: Call) -> Call:
    """For PyTorch's CPU kernels, which take no other device's."""
    return call[0], *_mapped(call, lambda x: _for_cpu(x) if isinstance(x, torch.Generator) else x)


def copy_on_cpu(call: Call) -> Call:
    """The same call on the CPU, with tensors that are laid out and overlap as the given ones do."""
    with bypass():
        return _in_mirror(call, Mirror(_tensors(call)))


def through_cpu(
    kernel: StockKernel,
    call: Call,
    written: Collection[ArgumentKey],
    *,
    home: torch.device | None = None,
    unread: Collection[ArgumentKey] = (),
    whole: bool = False,
) -> Any:
    """Runs a CPU kernel on copies, writes back what it wrote, and sends its other results `home`.

    The values of the `unread` arguments do not matter to it. `whole` is as in `Mirror`.
    """
    _, args, kwargs = call
    tensors = _tensors(call)
    home = home or kwargs.get("device") or next((x.device for x in tensors if not x.is_cpu), CPU)
    read = _at(call, [key for key in (*range(len(args)), *kwargs) if key not in unread])
    blank = set(map(id, tensors)) - set(map(id, read))
    # A write must count once in a tensor's version, and PyTorch counts it above this kernel.
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C.DisableTorchFunction():
        with bypass():
            mirror = Mirror(tensors, blank, whole)
        result = kernel(*_in_mirror(call, mirror))
        with bypass():
            originals = {id(mirror[x]): x for x in _at(call, written)}
            for x in originals.values():
                mirror.store(x)

            def back(x: Any) -> Any:
                if isinstance(x, (list, tuple)):
                    return [*map(back, x)] if isinstance(x, list) else (*map(back, x),)
                if not isinstance(x, Tensor):
                    return x
                return originals[id(x)] if id(x) in originals else sent(x, home)

            return back(result)
