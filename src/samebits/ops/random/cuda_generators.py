"""Lets a CUDA generator give the draws of a CPU generator with its seed.

Those of MPS and XPU have the same interface, and are treated alike.

Its state is only a seed and an offset, a multiple of 4. The low bits of offset / 4 count the words
taken. The others are 0, or tell where the pair was drawn whose second normal is waiting.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from samebits.primitives import twister
from samebits.primitives.bypass import bypass

_MOST_WORDS = 1 << 38
_FARTHEST_PAIR = 1 << 22  # in words, of those that an offset tells exactly
_KEPT_SNAPSHOTS = 1024


class _Snapshot(NamedTuple):
    state: Tensor
    position: int
    pair: int | None  # the position of the pair whose second normal is waiting

    def offset(self) -> int:
        tag = 0 if self.pair is None else self.position - self.pair
        if self.pair is not None and tag >= _FARTHEST_PAIR:
            tag = _FARTHEST_PAIR + self.pair % _FARTHEST_PAIR  # tells the kept snapshots apart
        return 4 * (tag * _MOST_WORDS + self.position)


_snapshots: dict[tuple[int, int], _Snapshot] = {}
"""The latest, by seed and offset. Any other has to be reached from an earlier one."""


def _reach(seed: int, offset: int) -> _Snapshot:
    back, position = divmod(offset // 4, _MOST_WORDS)
    if back and not twister.WORDS_OF_A_PAIR <= back <= min(position, _FARTHEST_PAIR - 1):
        raise NotImplementedError(
            f"a GPU's generator restored to offset {offset}: seed it anew, or use a CPU generator"
        )
    start = _Snapshot(Generator("cpu").manual_seed(seed).get_state(), 0, None)
    for (own_seed, _), kept in _snapshots.items():
        is_on_the_way = start.position < kept.position <= position - back
        if own_seed == seed and kept.pair is None and is_on_the_way:
            start = kept
    state = start.state.clone()
    twister.skip(state, position - back - start.position)
    if back:
        twister.normal(state, torch.empty(1, dtype=torch.float64, device="cpu"), 0.0, 1.0, False)
        twister.skip(state, back - twister.WORDS_OF_A_PAIR)
    return _Snapshot(state, position, position - back if back else None)


def advance(generator: Generator, kernel: Callable[..., int], *args: Any) -> None:
    """The caller holds the generators' lock."""
    seed, offset = generator.initial_seed(), generator.get_offset()
    with bypass():
        before = _snapshots.get((seed, offset)) or _reach(seed, offset)
        state = before.state.clone()
        position = before.position + kernel(state, *args)
        waiting = twister.waiting_normal(state)
        if waiting == twister.waiting_normal(before.state):
            pair = before.pair
        else:
            pair = None if waiting is None else position - twister.WORDS_OF_A_PAIR
    if position >= _MOST_WORDS:
        raise NotImplementedError("a GPU's generator that has given 2^38 words: seed it anew")
    after = _Snapshot(state, position, pair)
    _snapshots.pop((seed, after.offset()), None)
    _snapshots[seed, after.offset()] = after
    if len(_snapshots) > _KEPT_SNAPSHOTS:
        del _snapshots[next(iter(_snapshots))]
    generator.set_offset(after.offset())
