"""The switch as a program uses it: by calls, `with` statements and decorators."""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Generator

from samebits.dispatch import early_draws
from samebits.dispatch.core.choices import Block, holding_generator
from samebits.dispatch.exemptions import announce
from samebits.dispatch.switch import children, state
from samebits.dispatch.switch.decorators import decorated
from samebits.ops.random import samples


def _before_switching_on(on_unsupported: str) -> None:
    state.check_mode(on_unsupported)
    if state.mode() is None:
        early_draws.warn_once()


def _announce_on(on_unsupported: str) -> None:
    announce("warn" if on_unsupported == "warn" else "enable")


def enable(on_unsupported: str) -> None:
    _before_switching_on(on_unsupported)
    state.hold(None, on_unsupported)
    children.set_following(False)
    _announce_on(on_unsupported)


def disable() -> None:
    state.release_all()
    children.set_following(False)
    announce("disable")


@contextlib.contextmanager
def _enabled(on_unsupported: str, *, may_yield: bool) -> Iterator[None]:
    _before_switching_on(on_unsupported)
    with state.held(on_unsupported, may_yield=may_yield):
        _announce_on(on_unsupported)
        yield


class Enabled:
    def __init__(self, on_unsupported: str) -> None:
        state.check_mode(on_unsupported)
        self._mode = on_unsupported
        self._open: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        block = _enabled(self._mode, may_yield=True)
        block.__enter__()
        self._open.append(block)

    def __exit__(self, *error: Any) -> None:
        self._open.pop().__exit__(None, None, None)

    def __call__(self, function: Any) -> Any:
        block = functools.partial(_enabled, self._mode, may_yield=False)
        return decorated(function, block, state.kernels_kept)


class Stock(Block):
    def __init__(self, *, may_yield: bool = True) -> None:
        super().__init__(use_stock=True, may_yield=may_yield)

    def __enter__(self) -> Any:
        announce("stock")
        super().__enter__()

    def __call__(self, function: Any) -> Any:
        return decorated(function, functools.partial(Stock, may_yield=False))


class PerSample:
    """Each entry starts from the seeds."""

    def __init__(self, seeds: Iterable[int]) -> None:
        self._seeds = samples.checked(seeds)
        self._open: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        if state.mode() is None:
            raise RuntimeError(
                "samebits.per_sample needs samebits on: call samebits.enable() first"
            )
        source = tuple(Generator("cpu").manual_seed(seed) for seed in self._seeds)
        holder = holding_generator(sys._getframe(1))
        block = samples.held_by(holder, source) if holder else samples.drawing_from(source)
        block.__enter__()
        self._open.append(block)

    def __exit__(self, *error: Any) -> None:
        self._open.pop().__exit__(None, None, None)
