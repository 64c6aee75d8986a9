"""Gives each part of a run generators of its own, so that no part moves another's."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence

from samebits.dispatch import streams
from samebits.dispatch.streams import Stream

# The attributes that lead from a loader to what it is made of.
_PARTS = ("base_dataloader", "batch_sampler", "sampler", "dataset", "collate_fn", "data_collator")
_PLAIN = (dict, set, int, type(None))  # most of what a module holds, passed over quickly


def held_by(owners: Iterable[object]) -> list[Stream]:
    """The generators among their attributes and their parts', other than the global ones."""
    stack, seen = list(owners), set()
    found: dict[int, Stream | None] = {}
    while stack:
        owner = stack.pop()
        if id(owner) not in seen:
            seen.add(id(owner))
            members = getattr(owner, "__dict__", {})
            found |= {
                id(x): streams.stream_of(x) for x in members.values() if not isinstance(x, _PLAIN)
            }
            stack += [members[name] for name in _PARTS if name in members]
    return [stream for stream in found.values() if stream and stream not in streams.GLOBAL]


def _seed(*names: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(names).encode()).digest()[:8], "little")


class Generators:
    """States that follow from a name, and for the `held` generators also from where they stand."""

    def __init__(
        self, name: object, held: Sequence[Stream] = (), shared: Sequence[Stream] = streams.GLOBAL
    ) -> None:
        self._streams = [*shared, *held]
        self._states = [stream.get() for stream in self._streams]
        with self.in_use():
            for stream in shared:
                stream.seed(_seed(name, streams.GLOBAL.index(stream)))
            for stream in held:
                stream.seed(_seed(name, stream.take(8)))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        others = [stream.get() for stream in self._streams]
        for stream, state in zip(self._streams, self._states, strict=True):
            stream.set(state)
        self._states = others
