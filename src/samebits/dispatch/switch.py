"""The process-wide switch."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from samebits.dispatch import shutdown
from samebits.dispatch.core import fenv, foreign, refusal, stock
from samebits.dispatch.overrides.registration import registrations
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope
from samebits.primitives import cpu
from samebits.primitives.cpu import modes

_MODES = ("raise", "warn")

_lock = stock.lock_for_forks()
_holders: dict[object, str] = {}  # who keeps samebits on, and in which mode; the last one counts
_mode = "raise"
_is_installed = False  # wholly or in part


class _HandOn:
    """Travels with a spawned process, whose configuration is unpickled before it starts work."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _take_over, (mode(), set(foreign.allowed))


def _take_over(on_unsupported: str | None, allowed: set[str]) -> _HandOn:
    foreign.allowed |= allowed
    if on_unsupported:
        hold(None, on_unsupported)
    return _HandOn()


def _config(process: Any) -> dict[str, Any]:
    return process.current_process()._config


table.add(
    table.Setting(
        "multiprocessing.process:current_process",
        "A spawned process would start with samebits off.",
        lambda process: _config(process).update(samebits=_HandOn()),
        lambda process, _: _config(process).pop("samebits", None),
    )
)


def _install() -> None:
    cpu.requested()  # a bad SAMEBITS_KERNELS has its own message
    refusal.warned.clear()
    try:
        cpu.select(torch._C._dynamo.guards._empty_strided_cpu)  # type: ignore[attr-defined]
        registrations.install()
        table.apply(Scope.ENABLED)
    except (AttributeError, TypeError, RuntimeError) as error:
        raise RuntimeError(
            f"samebits cannot hook into PyTorch {torch.__version__}, which is left as it was: "
            f"{error}"
        ) from error


def _settle() -> None:
    """Everything is put in and taken out while dormant, so all ops change over at one instant."""
    global _mode, _is_installed
    if _holders:
        _mode = next(reversed(_holders.values()))
        refusal.warn_only = _mode == "warn" or refusal.dry_run
        if stock.is_dormant():
            _is_installed = True
            _install()
            stock.set_dormant(False)
    elif _is_installed:
        stock.set_dormant(True)
        table.restore(Scope.ENABLED)
        registrations.remove()
        _is_installed = False


def mode() -> str | None:
    """What happens to unsupported ops, or None if samebits is off."""
    return None if stock.is_dormant() else _mode


def has_kernels() -> bool:
    """Whether ops pass through our kernels. They still may when samebits is off: see `remove`."""
    return bool(registrations)


def hold(holder: object, on_unsupported: str) -> None:
    if on_unsupported not in _MODES:
        raise ValueError(f'on_unsupported must be "raise" or "warn", not {on_unsupported!r}')
    with _lock:
        try:
            _holders.pop(holder, None)
            _holders[holder] = on_unsupported
            _settle()
        except BaseException:
            release(holder)
            raise
    if not modes.is_default():
        fenv.call_in_default(lambda: None)


def release(holder: object) -> None:
    with _lock:
        _holders.pop(holder, None)
        _settle()


@contextlib.contextmanager
def held(on_unsupported: str) -> Iterator[None]:
    """On for the length of a block, even inside `stock()`."""
    holder = object()
    try:
        hold(holder, on_unsupported)
        with stock.choice(use_stock=False):
            yield
    finally:
        release(holder)


def release_all() -> None:
    with _lock:
        _holders.clear()
        _settle()


@shutdown.last_steps.callback
def _leave() -> None:
    release_all()
    registrations.unregister()  # even under daemon threads, which Python is about to end
