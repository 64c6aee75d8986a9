"""SHA-256 over logical values. docs/contract.md gives the encoding, which is a stored format."""

import dataclasses
import hashlib
import math
import struct
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.primitives.bypass import bypass
from samebits.primitives.via_cpu.mirror import fetched

_CHUNK = 1 << 18  # elements read at a time, so that memory does not grow with the tensor
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# These choose among kernels that give the same bits.
_ROUTE_OPTIONS = ("foreach", "fused")


def fingerprint(obj: Any) -> str:
    digest = hashlib.sha256()
    try:
        with bypass(), torch.no_grad():
            for piece in _encode(obj):
                digest.update(piece)
    except RecursionError:
        raise ValueError("cannot fingerprint a container that holds itself") from None
    return digest.hexdigest()


def _field(tag: str, content: bytes) -> bytes:
    return b"%s:%d:%s" % (tag.encode(), len(content), content)


def contents(obj: Any) -> Any:
    """The tensor, container or plain value that stands for an object."""
    if isinstance(obj, torch.optim.Optimizer):
        state = obj.state_dict()
        groups = [
            {key: value for key, value in group.items() if key not in _ROUTE_OPTIONS}
            for group in state["param_groups"]
        ]
        return state | {"param_groups": groups}
    if isinstance(obj, (Tensor, Mapping, list, tuple, set, frozenset, type)):
        return obj
    if isinstance(obj, np.ndarray):
        return torch.from_numpy(obj.astype(obj.dtype.newbyteorder("="), "C"))
    if callable(getattr(obj, "state_dict", None)):
        return contents(obj.state_dict())
    if dataclasses.is_dataclass(obj):
        return {f.name: getattr(obj, f.name) for f in dataclasses.fields(obj)}
    return obj.item() if isinstance(obj, np.generic) else obj


def _encode(obj: Any) -> Iterator[Any]:
    obj = contents(obj)
    if isinstance(obj, Tensor):
        yield from _encode_tensor(_gathered(obj).detach())
    elif isinstance(obj, Mapping):
        yield _field("map", b"%d" % len(obj))
        for encoded, key in sorted(((b"".join(_encode(k)), k) for k in obj), key=lambda p: p[0]):
            yield encoded
            yield from _encode(obj[key])
    elif isinstance(obj, (list, tuple)):
        yield _field("list", b"%d" % len(obj))
        for item in obj:
            yield from _encode(item)
    elif isinstance(obj, (set, frozenset)):
        yield _field("set", b"%d" % len(obj))
        yield from sorted(b"".join(_encode(item)) for item in obj)
    else:
        yield _encode_plain(obj)


def _gathered(x: Tensor) -> Tensor:
    """A DTensor stands for its whole value, which all ranks of its mesh must then ask for."""
    module = sys.modules.get("torch.distributed.tensor")
    if module is None or not isinstance(x, module.DTensor):
        return x
    from samebits.dispatch.sharding.parts import whole_of

    return whole_of(x)


def _double(x: float) -> bytes:
    return b"\xff" * 8 if math.isnan(x) else struct.pack("<d", x)


def _encode_plain(obj: Any) -> bytes:
    if obj is None:
        return _field("none", b"")
    if isinstance(obj, int):
        return _field("bool" if isinstance(obj, bool) else "int", b"%x" % obj)
    if isinstance(obj, float):
        return _field("float", _double(obj))
    if isinstance(obj, complex):
        return _field("complex", _double(obj.real) + _double(obj.imag))
    if isinstance(obj, str):
        return _field("str", obj.encode(errors="surrogatepass"))
    if isinstance(obj, (bytes, bytearray)):
        return _field("bytes", bytes(obj))
    if isinstance(obj, torch.dtype):
        return _field("dtype", str(obj).removeprefix("torch.").encode())
    raise TypeError(
        f"cannot fingerprint a {type(obj).__name__}: pass tensors, modules, optimisers, numbers, "
        "strings, or containers of them"
    )


def _encode_tensor(x: Tensor) -> Iterator[Any]:
    if x.is_meta:
        raise ValueError("cannot fingerprint a meta tensor: it has no values")
    if x.is_quantized:
        raise TypeError("cannot fingerprint a quantised tensor: pass its int_repr() and its scales")
    if x.is_nested:
        yield from _encode(list(x.unbind()))
    elif x.layout in (torch.strided, torch._mkldnn):  # type: ignore[attr-defined]
        header = f"{str(x.dtype).removeprefix('torch.')}[{','.join(map(str, x.shape))}]"
        yield _field("tensor", header.encode())
        yield from map(canonical_words, _chunks(x.to_dense() if x.is_mkldnn else x))
    else:
        yield from _encode_sparse(x.cpu())


def _encode_sparse(x: Tensor) -> Iterator[Any]:
    """The entries as stored. Adding up repeated ones would round, so that is the caller's job."""
    x = x.to_sparse_coo() if x.layout != torch.sparse_coo else x
    indices, values = x._indices(), x._values()
    order = torch.from_numpy(np.lexsort(indices.numpy()[::-1])) if len(indices) else slice(None)
    yield _field("sparse", ",".join(map(str, x.shape)).encode())
    yield from _encode([indices[:, order], values[order]])


def _chunks(x: Tensor) -> Iterator[Tensor]:
    if x.numel() <= _CHUNK:
        yield x
    elif len(x) == 1:
        yield from _chunks(x[0])
    else:
        for part in x.split(max(_CHUNK * len(x) // x.numel(), 1)):
            yield from _chunks(part)


def canonical_words(x: Tensor) -> Any:
    """The bits of the elements, or of their two parts, as a flat array. A NaN is all ones."""
    x = torch.zeros_like(x, device="cpu") if x._is_zerotensor() else x  # such a one has no memory
    x = fetched(x).resolve_conj().resolve_neg()
    x = (torch.view_as_real(x) if x.is_complex() else x).contiguous().view(-1)
    if x.dtype is torch.bool:
        x = x.view(torch.uint8) != 0
    words = x.as_strided(x.shape, (1,)).view(_WORDS[x.element_size()])
    if x.is_floating_point() and (not_numbers := x.isnan()).any():
        words = words.masked_fill(not_numbers, 255 if words.dtype is torch.uint8 else -1)
    return words.numpy()
