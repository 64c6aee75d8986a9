"""Reads a loader's sampler so that it does not show how far the workers have read ahead.

The first batch's indices are drawn when the program asks for that batch. From then on the sampler
draws from its own copies of the generators, and the program's follow as each batch is delivered.
"""

import collections
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils.data import Sampler

from samebits.dispatch import streams
from samebits.dispatch.streams import Stream


class _Move(NamedTuple):
    """What the sampler did to one generator, for one batch."""

    batch: int
    stream: Stream
    start: Any
    end: Any


def _parts(sampler: object) -> Iterator[tuple[object, list[object]]]:
    """It and the samplers inside it, each with the values of its attributes."""
    stack, seen = [sampler], set()
    while stack:
        part = stack.pop()
        if id(part) not in seen:
            seen.add(id(part))
            members = getattr(part, "__dict__", {})
            yield part, list(members.values())
            stack += [
                x
                for name, x in members.items()
                if isinstance(x, Sampler) or (name.endswith("sampler") and hasattr(x, "__iter__"))
            ]


def _streams(sampler: object) -> list[Stream]:
    """The generators from which it may draw after its first index."""
    found: dict[int, Stream | None] = {}
    for part, members in _parts(sampler):
        found |= {id(x): streams.stream_of(x) for x in members}
        # PyTorch's own have finished with the global ones by then.
        is_plain = type(part) in (list, tuple, range)
        if not (is_plain or type(part).__module__.startswith("torch.utils.data.")):
            found |= {id(stream): stream for stream in streams.GLOBAL}
    return [stream for stream in dict.fromkeys(found.values()) if stream]


class Sampling:
    """One epoch of a sampler."""

    def __init__(self) -> None:
        self.count = 0
        """The number of batches whose indices have been read."""
        self._own: dict[Stream, Any] | None = None
        self._moves: collections.deque[_Move] = collections.deque()
        self._reseeded: set[Stream] = set()

    def read(self, sampler: object, next_index: Callable[[], Any]) -> Any:
        if self._own is None:
            try:
                index = next_index()
            finally:
                self._own = {stream: stream.get() for stream in _streams(sampler)}
        else:
            index = self._read_aside(next_index, self._own)
        self.count += 1
        return index

    def _read_aside(self, next_index: Callable[[], Any], own: dict[Stream, Any]) -> Any:
        programs = {stream: stream.get() for stream in own}
        try:
            for stream, state in own.items():
                stream.set(state)
            return next_index()
        finally:
            for stream, state in programs.items():
                start, own[stream] = own[stream], stream.get()
                stream.set(state)
                if start != own[stream]:
                    self._moves.append(_Move(self.count, stream, start, own[stream]))

    def catch_up(self, batch: int) -> None:
        """Moves the program's generators as the sampler moved its own, up to this batch."""
        while self._moves and self._moves[0].batch <= batch:
            _, stream, start, end = self._moves.popleft()
            state = stream.get()
            if state == start or stream in self._reseeded:
                stream.set(end)
            elif (distance := stream.distance(start, end)) is None:
                self._reseeded.add(stream)
                stream.set(end)
            else:  # the program has drawn from it too
                stream.set(state)
                if distance:
                    stream.take(distance)
