"""Who holds the switch, and what is installed for them."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from samebits.dispatch import shutdown
from samebits.dispatch.core import fenv, refusal, stock, storages
from samebits.dispatch.core.choices import Block
from samebits.dispatch.heap import instances
from samebits.dispatch.overrides.registration import registrations
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope
from samebits.dispatch.switch import graphs
from samebits.primitives import cpu
from samebits.primitives.cpu import modes

lock = stock.lock_for_forks()
_holders: dict[object, str] = {}  # who keeps samebits on, and in which mode; the last one counts
_keepers: set[object] = set()  # who keeps the kernels in while it is off
_mode = "raise"
_has_patches = _has_kernels = False  # wholly or in part


@functools.cache
def _find_shrunken_storages() -> None:
    """Once, since it looks at all of Python's objects."""
    storages.note_earlier(instances(torch.Tensor))


def _install() -> None:
    cpu.requested()  # a bad SAMEBITS_KERNELS has its own message
    if not _keepers:
        refusal.warned.clear()
    _find_shrunken_storages()
    try:
        cpu.select(torch._C._dynamo.guards._empty_strided_cpu)  # type: ignore[attr-defined]
        registrations.install()
        table.apply(Scope.ENABLED)
        if storages.shrunken:
            table.apply(Scope.SHRUNKEN)
    except (AttributeError, TypeError, RuntimeError) as error:
        raise RuntimeError(
            f"samebits cannot hook into PyTorch {torch.__version__}, which is left as it was: "
            f"{error}"
        ) from error


def _settle() -> None:
    """Everything is put in and taken out while dormant, so all ops change over at one instant.

    A second call finishes what Ctrl-C interrupted in the first.
    """
    global _mode, _has_patches, _has_kernels
    if _holders:
        _mode = next(reversed(_holders.values()))
        refusal.warn_only = _mode == "warn" or refusal.dry_run
        if stock.is_dormant():
            _has_patches = _has_kernels = True
            _install()
            graphs.begin()
            stock.set_dormant(False)
        return
    if _has_patches:
        stock.set_dormant(True)
        graphs.end(_mode)
        table.restore(Scope.SHRUNKEN)
        table.restore(Scope.ENABLED)
        _has_patches = False
    if _has_kernels and not _keepers:
        registrations.remove()
        _has_kernels = False


def _change(holders: dict[object, str], if_stopped: dict[object, str]) -> None:
    """An error or Ctrl-C on the way leaves the switch whole, with the holders `if_stopped`."""
    global _holders
    try:
        _holders = holders
        _settle()
    except BaseException:
        _holders = if_stopped
        _settle()
        raise


def mode() -> str | None:
    """What happens to unsupported ops, or None if samebits is off."""
    return None if stock.is_dormant() else _mode


def has_kernels() -> bool:
    """Whether ops pass through our kernels. They still may when samebits is off: see `remove`."""
    return bool(registrations)


def check_mode(on_unsupported: str) -> None:
    if on_unsupported not in ("raise", "warn"):
        raise ValueError(f'on_unsupported must be "raise" or "warn", not {on_unsupported!r}')


def _without(holder: object) -> dict[object, str]:
    return {other: wanted for other, wanted in _holders.items() if other is not holder}


def hold(holder: object, on_unsupported: str) -> None:
    check_mode(on_unsupported)
    with lock:
        _change(_without(holder) | {holder: on_unsupported}, _holders)
    if not modes.is_default():
        fenv.call_in_default(lambda: None)


def release(holder: object) -> None:
    with lock:
        _keepers.discard(holder)
        _change(_without(holder), _without(holder))


def release_all() -> None:
    with lock:
        _keepers.clear()
        _change({}, {})


@contextlib.contextmanager
def _released(holder: object) -> Iterator[object]:
    try:
        yield holder
    finally:
        try:
            release(holder)
        except KeyboardInterrupt:  # perhaps before it began, and no caller could repeat it
            release(holder)
            raise


@contextlib.contextmanager
def held(on_unsupported: str, *, may_yield: bool = True) -> Iterator[None]:
    """On for the length of a block, even inside `stock()`."""
    with _released(object()) as holder, Block(use_stock=False, may_yield=may_yield):
        hold(holder, on_unsupported)
        yield


@contextlib.contextmanager
def kernels_kept() -> Iterator[None]:
    """Putting the kernels in takes far longer than the rest, so they stay between two yields."""
    with _released(object()) as keeper:
        _keepers.add(keeper)
        yield


@shutdown.last_steps.callback
def _leave() -> None:
    release_all()
    registrations.unregister()  # even under daemon threads, which Python is about to end
