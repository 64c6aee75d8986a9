"""Reaches the kernels that would run without samebits."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import choices, schemas
from samebits.primitives.bypass import thread

# full_after() includes PythonDispatcher, with which torch.export would recurse for ever.
BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect).remove(
    torch._C.DispatchKey.PythonDispatcher
)
_NUMBERS = frozenset((bool, int, float, complex))

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]  # dispatch keys, arguments, keywords
StockKernel = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def lock_for_forks() -> contextlib.AbstractContextManager[Any]:
    """A lock that `fork` waits for, so that no child finds its state half changed.

    Of several, `fork` takes the last made first.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


open_blocks = choices.stock_blocks
"""While it is empty, nobody has chosen stock. It holds `_DORMANT` too, so an op asks once."""
_DORMANT = choices.Choice(use_stock=True)
open_blocks[_DORMANT] = None


def is_active() -> bool:
    """Whether this thread's ops are ours: samebits is on, and no `stock()` block applies."""
    return not (thread.is_bypassed() or (open_blocks and is_chosen()))


def is_dormant() -> bool:
    return _DORMANT in open_blocks


def is_chosen() -> bool:
    return _DORMANT in open_blocks or choices.wants_stock()


def set_dormant(dormant: bool) -> None:
    """While dormant, our kernels and patches pass every thread's calls on to PyTorch's."""
    if dormant:
        open_blocks[_DORMANT] = None
    else:
        open_blocks.pop(_DORMANT, None)


def displaced(name: str, key: str) -> StockKernel:
    """The kernel that is now registered for a dispatch key, for use after we have replaced it."""
    call = torch._C._dispatch_get_computed_kernel_for_dispatch_key(name, key).call_boxed
    return lambda keys, args, kwargs: call(keys, *args, **kwargs)


def below(name: str) -> StockKernel:
    """What comes after a kernel of ours at BackendSelect."""
    onward = Redispatch(name, BELOW).call
    if not schemas.has_kernel(name, "BackendSelect"):
        return onward
    own = displaced(name, "BackendSelect")  # a factory, which picks its backend there
    if name != "aten::_to_copy":
        return own
    # The CPU's kernels convert a scalar operand with it, and Python then sees a number.
    return lambda keys, args, kwargs: (onward if type(args[0]) in _NUMBERS else own)(
        keys, args, kwargs
    )


class Redispatch:
    """Carries a call on with those of its dispatch keys that are in `mask`."""

    def __init__(self, name: str, mask: Any) -> None:
        self._name, self._mask = name, mask
        self._masked: dict[int, Any] = {}
        self._entries: dict[int, Any] = {}

    @functools.cached_property
    def _redispatch(self) -> Any:
        return schemas.handle(self._name).redispatch_boxed

    @functools.cached_property
    def _tensor_positions(self) -> list[int]:
        return tensor_positions(self._name)

    def call(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raw = keys.raw_repr()
        masked = self._masked.get(raw)
        if masked is None:
            masked = self._masked[raw] = keys & self._mask
        for i in self._tensor_positions:
            if type(args[i]) in _NUMBERS:
                # A scalar in a tensor's place reaches Python as a number, which few ops take back.
                if raw not in self._entries:
                    self._entries[raw] = self._entry_for_numbers(masked.highestPriorityTypeId())
                if entry := self._entries[raw]:
                    with torch._C.DisableTorchFunction():
                        return entry(*args, **kwargs)
                args = with_tensors(args, [i])
        return self._redispatch(masked, *args, **kwargs)

    def _entry_for_numbers(self, backend: Any) -> Any:
        op, _, overload = self._name.partition(".")
        if not (op.startswith("aten::") and torch._C._should_allow_numbers_as_tensors(op[6:])):
            return None
        call_at_key = torch._C._get_operation_overload(op, overload)[1]
        return functools.partial(call_at_key, _registered_key(self._name, backend))


def _registered_key(name: str, backend: Any) -> Any:
    """A call at a key finds only what is registered under that very key, and else crashes."""
    for key in (
        backend.name,
        "CompositeExplicitAutogradNonFunctional",
        "CompositeExplicitAutograd",
    ):
        if schemas.has_kernel(name, key):
            return torch._C._dispatch_key_parse(key)
    raise NotImplementedError(
        f"Could not run '{name}' with arguments from the {backend.name} backend"
    )


def tensor_positions(name: str) -> list[int]:
    arguments = schemas.handle(name).schema().arguments
    return [i for i, a in enumerate(arguments) if str(a.type) == "Tensor" and not a.kwarg_only]


def with_tensors(args: tuple[Any, ...], positions: list[int]) -> tuple[Any, ...]:
    """The arguments, with tensors for the numbers at these positions."""
    for i in positions:
        if type(args[i]) in _NUMBERS:
            partner = next((x for x in args if isinstance(x, Tensor)), 0)
            args = (*args[:i], _as_tensor(args[i], partner), *args[i + 1 :])
    return args


def _as_tensor(number: complex, partner: Any) -> Tensor:
    """A 0-dim tensor that promotes as the number does, and keeps its precision if it can."""
    dtype = torch.result_type(partner, number)
    widest = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
    wide = torch.tensor(number, dtype=widest[type(number)], device="cpu")
    return wide if torch.result_type(partner, wide) == dtype else wide.to(dtype)
