"""Runs a whole op on the CPU for a device that has no kernels of ours.

Such a device may lack float64, and may flush subnormals even where it only compares or casts. So it
is trusted to allocate, to make views and to copy within one dtype, and with nothing else.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import devices, overlap, refusal, schemas
from samebits.dispatch.core.catalogue import Entry
from samebits.dispatch.core.devices import ArgumentKey
from samebits.dispatch.core.stock import Call, StockKernel, displaced
from samebits.dispatch.core.stock_errors import shares_memory
from samebits.ops.define.declare import BETWEEN_DEVICES
from samebits.primitives.bypass import bypass
from samebits.primitives.nests import tensors_in
from samebits.primitives.via_cpu.carried import announce
from samebits.primitives.via_cpu.transfer import CPU

_STAYING = frozenset(
    """empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize resize_as
    _resize_output set _efficientzerotensor _new_zeros_with_same_feature_meta
    _unsafe_view unsafe_split unsafe_split_with_sizes lift _make_dep_token _pin_memory is_pinned
    record_stream is_same_size is_set_to _has_same_storage_numel _assert_tensor_metadata
    _fused_sdp_choice _use_cudnn_ctc_loss _use_miopen_ctc_loss _cudnn_rnn_flatten_weight
    _pack_padded_sequence dense_dim sparse_dim _dimI _dimV _nnz is_coalesced _coalesced
    sparse_coo_tensor sparse_compressed_tensor _sparse_coo_tensor_with_dims
    _sparse_coo_tensor_with_dims_and_tensors _sparse_compressed_tensor_with_dims sparse_resize
    sparse_resize_and_clear resize_as_sparse copy_sparse_to_sparse""".split()  # noqa: SIM905
)
"""Beside the views: these are about memory, or only call ops that move it."""

_COPIES = ("copy_", "clone", "_to_copy", "_copy_from", "_copy_from_and_resize")
_OVERWRITES = ("copy_", "fill_", "zero_")
_INDEXING = ("index", "_unsafe_index", "index_put", "_unsafe_index_put")
_STATISTICS = {"native_batch_norm": (3, 4), "batch_norm_update_stats": (1, 2)}
"""The positions of running statistics, which these write though their schemas do not say so."""

on_first_sight: list[Callable[[], None]] = []
"""Each is called when a type of device is first met."""
_seen: set[str] = set()


def stays(name: str) -> bool:
    """Whether the op reads no value, and so runs in the device's own kernel."""
    op, _, overload = name.partition(".")
    returns = schemas.handle(name).schema().returns
    return (
        schemas.family(name) in _STAYING
        or any(result.alias_info and not result.alias_info.is_write for result in returns)
        or torch.Tag.inplace_view in torch._C._get_operation_overload(op, overload)[2]
    )


def _share_memory(x: Tensor, y: Tensor) -> bool:
    return torch._C._has_storage(x) and torch._C._has_storage(y) and shares_memory(x, y)


@contextlib.contextmanager
def _autocast_of(device: str) -> Iterator[None]:
    """The ops that one of PyTorch's composites calls are cast as they would be on the device."""
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    was_on, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    try:
        torch.set_autocast_enabled("cpu", is_on)
        torch.set_autocast_dtype("cpu", torch.get_autocast_dtype(device) if is_on else dtype)
        yield
    finally:
        torch.set_autocast_enabled("cpu", was_on)
        torch.set_autocast_dtype("cpu", dtype)


class Carrier:
    """One overload. `own` is the device's kernel, and `written` names what the schema writes."""

    def __init__(
        self, name: str, entry: Entry, own: StockKernel, written: list[ArgumentKey]
    ) -> None:
        self._name, self._own, self._written = name, own, written
        self._op, self._family = name.partition("::")[2].partition(".")[0], schemas.family(name)
        self._is_aten, self.stays = name.startswith("aten::"), stays(name)
        self._is_declared = bool(entry.declarations) or name.startswith("samebits::")
        ignores_first = self._op.endswith("_like") or self._op.startswith("new_")
        self._unread: list[ArgumentKey] = [*schemas.signature(name).outs]
        self._unread += [0] if ignores_first or self._op in _OVERWRITES else []

    @functools.cached_property
    def _for_each_tensor(self) -> StockKernel | None:
        """The tensors in the lists of a `_foreach_` op may be on several devices."""
        is_loop = self._op.startswith("_foreach_") and self._is_declared
        if is_loop and schemas.has_kernel(self._name, "CompositeExplicitAutograd"):
            return displaced(self._name, "CPU")
        return None

    def _only_moves_bits(self, call: Call) -> bool:
        if self._op not in _COPIES:
            return False
        _, args, kwargs = call
        x, y = args[0], args[0] if self._op in ("clone", "_to_copy") else args[1]
        return (
            isinstance(y, Tensor)
            and x.dtype is y.dtype is (kwargs.get("dtype") or x.dtype)
            and not (x.is_conj() or x.is_neg() or y.is_conj() or y.is_neg() or _share_memory(x, y))
            and not y._is_zerotensor()
            and not (self._written and overlap.overlaps_itself(x))
        )

    def is_refused(self, call: Call) -> bool:
        """Such a call is judged where it is, since the CPU may not even have the op."""
        _, args, kwargs = call
        if self._is_declared or self._only_moves_bits(call):
            return False
        return not self._is_aten or refusal.touches_floats((*args, *kwargs.values()))

    def run(self, kernel: Callable[..., Any], call: Call) -> Any:
        """`kernel` is the one that a call on the CPU gets."""
        _, args, kwargs = call
        if self.stays:
            return self._own(*call)
        if self._only_moves_bits(call):
            with bypass():
                return self._own(*call)
        if self._for_each_tensor:
            return self._for_each_tensor(*call)
        written = self._written
        if self._op in _STATISTICS and (self._op != "native_batch_norm" or args[5]):
            written = [*written, *_STATISTICS[self._op]]
        tensors = tensors_in((*args, *kwargs.values()))
        home = self._home(call, tensors)
        _note({home.type, *(x.device.type for x in tensors)})
        with _autocast_of(home.type):
            return devices.through_cpu(
                lambda keys, args, kwargs: kernel(keys, *args, **kwargs),
                call,
                written,
                home=home,
                unread=self._unread,
                whole=self._op.startswith("as_strided"),
            )

    def _home(self, call: Call, tensors: list[Tensor]) -> torch.device:
        """The device of the results."""
        keys, args, kwargs = call
        if self._family in _INDEXING:  # indices may come from the CPU
            indices = [x for x in tensors_in(args[1]) if not x.is_cpu]
            call = keys, (args[0], indices, *args[2:]), kwargs
        is_free = self._family in BETWEEN_DEVICES
        home = None if is_free else devices.common_device(call, self._written)
        return kwargs.get("device") or home or (tensors[0].device if tensors else CPU)


def _note(kinds: set[str]) -> None:
    for kind in kinds - _seen - {*devices.SUPPORTED, "meta"}:
        for act in on_first_sight:
            act()
        _seen.add(kind)
        announce(f"it has no kernels for {'ROCm' if kind == 'cuda' else kind}")
