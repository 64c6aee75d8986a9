"""The process-wide switch."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from typing import Any

import torch

from samebits.dispatch.core import fenv, foreign, refusal, stock
from samebits.dispatch.overrides import collectives, ordering, registration
from samebits.dispatch.patches import cuda_routes, optimizers, routes
from samebits.dispatch.patches.patching import Patch
from samebits.primitives import cpu
from samebits.primitives.cpu import modes

_MODES = ("raise", "warn")

_lock = stock.lock_for_forks()
_holders: dict[object, str] = {}  # who keeps samebits on, and in which mode; the last one counts
_installed: contextlib.ExitStack | None = None


class _HandOn:
    """Travels with a spawned process, whose configuration is unpickled before it starts work."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _take_over, (mode(), set(foreign.allowed))


def _take_over(on_unsupported: str | None, allowed: set[str]) -> _HandOn:
    foreign.allowed |= allowed
    if on_unsupported:
        hold(None, on_unsupported)
    return _HandOn()


@contextlib.contextmanager
def _handed_on() -> Iterator[None]:
    multiprocessing.current_process()._config["samebits"] = _HandOn()  # type: ignore[attr-defined]
    try:
        yield
    finally:
        multiprocessing.current_process()._config.pop("samebits", None)  # type: ignore[attr-defined]


def _patches() -> list[Patch]:
    closed = *routes.patches(), *cuda_routes.patches(), *optimizers.patches(), *ordering.patches()
    return [registration.installed(), *closed, *collectives.patches(), _handed_on()]


def _install() -> contextlib.ExitStack:
    cpu.requested()  # a bad SAMEBITS_KERNELS has its own message
    with contextlib.ExitStack() as stack:
        try:
            cpu.select(torch._C._dynamo.guards._empty_strided_cpu)  # type: ignore[attr-defined]
            for patch in _patches():
                stack.enter_context(patch)
        except (AttributeError, TypeError, RuntimeError) as error:
            raise RuntimeError(
                f"samebits cannot hook into PyTorch {torch.__version__}, which is left as it was: "
                f"{error}"
            ) from error
        return stack.pop_all()


def _settle() -> None:
    global _installed
    if _holders and _installed is None:
        refusal.warned.clear()
        _installed = _install()
    elif not _holders and _installed is not None:
        stack, _installed = _installed, None
        stack.close()
    refusal.warn_only = mode() == "warn" or refusal.dry_run


def mode() -> str | None:
    """What happens to unsupported ops, or None if samebits is off."""
    return next(reversed(_holders.values()), None)


def hold(holder: object, on_unsupported: str) -> None:
    if on_unsupported not in _MODES:
        raise ValueError(f'on_unsupported must be "raise" or "warn", not {on_unsupported!r}')
    with _lock:
        _holders.pop(holder, None)
        _holders[holder] = on_unsupported
        try:
            _settle()
        except BaseException:
            del _holders[holder]
            raise
    if not modes.is_default():
        fenv.call_in_default(lambda: None)


def release(holder: object) -> None:
    with _lock:
        _holders.pop(holder, None)
        _settle()


def release_all() -> None:
    with _lock:
        _holders.clear()
        _settle()
