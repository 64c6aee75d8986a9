"""Hands the switch on to new processes, and to the workers of pools whenever they started."""

import functools
import os
import weakref
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

from samebits.dispatch.core import choices, foreign
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import patch
from samebits.dispatch.switch import state
from samebits.primitives import cpu
from samebits.primitives.cpu import workers

_follows_parent = True
_inherited_stock = choices.Block(use_stock=True, may_yield=False)
_pools: weakref.WeakSet[Any] = weakref.WeakSet()  # those whose workers may have samebits on


def set_following(follows: bool) -> None:
    """A worker that calls `enable` or `disable` itself keeps what it chose."""
    global _follows_parent
    _follows_parent = follows


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=functools.partial(set_following, True))


def _follow(mode: str | None, allowed: set[str]) -> None:
    foreign.allowed |= allowed
    if _follows_parent and mode != state.mode():
        if mode:
            state.hold(None, mode)
        else:
            state.release_all()


def _parents_state() -> tuple[str | None, set[str], bool]:
    return state.mode(), set(foreign.allowed), choices.wants_stock()


class _HandOn:
    """Travels with a spawned process, whose configuration is unpickled before it starts work."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _take_over, _parents_state()


def _take_over(mode: str | None, allowed: set[str], use_stock: bool) -> _HandOn:
    set_following(True)  # so far it has only repeated its parent's imports
    _follow(mode, allowed)
    if use_stock:  # for good, as in a process that is forked inside the block
        _inherited_stock.__enter__()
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


def _run_task(parents: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    mode, allowed, use_stock = parents
    is_late = mode and not state.mode()
    _follow(mode, allowed)
    if is_late and workers.may_have_lost_threads():  # the kernels were loaded after the fork
        cpu.native.note_fork()
    with choices.Block(use_stock):
        return function(*args, **kwargs)


def _is_told(pool: Any) -> bool:
    if state.mode() and not isinstance(pool, ThreadPool):
        _pools.add(pool)
    return pool in _pools


def _task(pool: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_run_task, _parents_state(), function) if _is_told(pool) else function


_POOL, _EXECUTOR = "multiprocessing.pool:Pool", "concurrent.futures.process:ProcessPoolExecutor"
_for_pools = functools.partial(
    patch,
    reason="A pool's workers would keep the switch as it was when they started.",
    is_still_needed=_pools.__len__,
)


@_for_pools(f"{_POOL}.__init__", f"{_EXECUTOR}.__init__")
def _start(init: Any, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    init(pool, *args, **kwargs)
    _is_told(pool)


@_for_pools(*(f"{_POOL}.{x}" for x in ("apply_async", "_map_async", "imap", "imap_unordered")))
def _apply(apply: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    return apply(pool, _task(pool, func), *args, **kwargs)


@_for_pools(f"{_EXECUTOR}.submit")
def _submit(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return submit(pool, _task(pool, function), *args, **kwargs)
