"""Makes a DataLoader give the same batches with any workers, and makes them follow the switch."""

import contextlib
import dataclasses
import functools
import hashlib
import struct
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import dataloader, get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn
from torch.utils.data._utils.worker import _generate_state

from samebits.dispatch import streams
from samebits.dispatch.core import foreign, refusal, stock
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch
from samebits.dispatch.sampling import Sampling
from samebits.errors import UnsupportedOpError
from samebits.ops.random import samples

_Single = dataloader._SingleProcessDataLoaderIter
_Multi = dataloader._MultiProcessingDataLoaderIter
_LOADER, _FETCH = "torch.utils.data.dataloader", "torch.utils.data._utils.fetch"
_ITERABLE = dataloader._DatasetKind.Iterable

_Switch = tuple[bool, frozenset[str]] | None  # warn mode and the allowed ops, or else stock


@dataclasses.dataclass
class _Epoch:
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    asked: int = 0
    """How many batches the program has asked for."""
    states: list[Any] | None = None
    """Without workers, an iterable dataset's own states of the global generators."""
    starting: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)


# Both by iterator: how the switch stood when it was made, if it was on, and the pass under way.
_switches: weakref.WeakKeyDictionary[Any, _Switch] = weakref.WeakKeyDictionary()
_epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
_seeded_by_program: list[streams.Stream] | None = None  # in a worker, by `worker_init_fn`

# An epoch that has begun with samebits on ends as it began, here and in its workers.
_patch = functools.partial(patch, is_still_needed=lambda: _switches or get_worker_info())

# A loader's draws are for no row of a batch, and its workers know nothing of the samples.
_outside_per_sample = functools.partial(samples.drawing_from, torch.default_generator)


def _switch() -> _Switch:
    return (refusal.warn_only, frozenset(foreign.allowed)) if is_active() else None


@_patch(
    f"{_LOADER}:DataLoader.__iter__",
    reason="Persistent workers would keep the switch as it was when they started.",
)
def _iterate(iterate: Any, loader: Any) -> Any:
    old = vars(loader).get("_iterator")
    if isinstance(old, _Multi) and _switches.get(old) != _switch():
        loader._iterator = None
        old._shutdown_workers()
    with _outside_per_sample():
        return iterate(loader)


def _fetches_as_stock(kind: type) -> bool:
    """A subclass that fetches in its own way would not expect a `_Task`."""
    methods = {"_next_data", "_next_index", "_try_put_index"}
    own = (vars(base) for base in kind.__mro__ if base.__module__ != _LOADER)
    return all(map(methods.isdisjoint, own))


@_patch(f"{_LOADER}:_BaseDataLoaderIter.__init__", reason="An epoch begins.")
def _begin(init: Any, iterator: Any, loader: Any) -> None:
    init(iterator, loader)
    if stock.is_dormant() or not isinstance(iterator, (_Single, _Multi)):
        return
    _switches[iterator] = _switch()
    if is_active() and _fetches_as_stock(type(iterator)):
        epoch = _epochs[iterator] = _Epoch()
        if isinstance(iterator, _Single) and iterator._dataset_kind == _ITERABLE:
            epoch.starting.enter_context(_as_worker(epoch))
            _seed_as_stock(int(iterator._base_seed), 0)


@_patch(
    f"{_LOADER}:_SingleProcessDataLoaderIter.__init__",
    reason="An iterable dataset may draw as soon as it is asked for its iterator.",
)
def _begin_without_workers(init: Any, iterator: Any, loader: Any) -> None:
    try:
        init(iterator, loader)
    finally:
        if iterator in _epochs:
            _epochs[iterator].starting.close()


@_patch(
    f"{_LOADER}:_BaseDataLoaderIter._reset",
    reason="Workers would start the sampler twice, and persistent ones would draw one base seed.",
)
def _reset(reset: Any, iterator: Any, loader: Any, first_iter: bool = False) -> None:
    if iterator not in _epochs or not isinstance(iterator, _Multi):
        reset(iterator, loader, first_iter)
    elif not first_iter:
        iterator._shared_seed = None
        reset(iterator, loader, first_iter)
        seed = torch.empty((), dtype=torch.int64).random_(generator=loader.generator).item()
        iterator._base_seed = int(seed)
        message: Any = _NewEpoch(int(seed), iterator._shared_seed)
        iterator._shared_seed = message
        _epochs[iterator] = _Epoch()


@dataclasses.dataclass
class _NewEpoch:
    """All that persistent workers are sent between epochs is DataPipes' shared seed. This brings
    the base seed with it, and is unpickled as the shared seed alone.
    """

    base_seed: int
    shared_seed: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_epoch, (self.base_seed, self.shared_seed)


def _receive_epoch(base_seed: int, shared_seed: int | None) -> int | None:
    if info := get_worker_info():
        object.__setattr__(info, "seed", base_seed + info.id)  # it is frozen
    return shared_seed


class _Task(NamedTuple):
    """Takes the place of a batch's indices."""

    indices: Any
    base_seed: int
    number: int
    is_for_worker: bool


@_patch(f"{_LOADER}:_BaseDataLoaderIter._next_index", reason="A batch is seeded by its number.")
def _next_index(next_index: Any, iterator: Any) -> Any:
    epoch = _epochs.get(iterator)
    if epoch is None:
        return next_index(iterator)
    if not epoch.asked:  # without workers, the sampler would not have drawn yet
        raise StopIteration
    if iterator._dataset_kind == _ITERABLE:
        return next_index(iterator)
    number = epoch.sampling.count
    indices = epoch.sampling.read(iterator._index_sampler, functools.partial(next_index, iterator))
    return _Task(indices, iterator._base_seed, number, isinstance(iterator, _Multi))


@_patch(
    f"{_LOADER}:_SingleProcessDataLoaderIter._next_data",
    f"{_LOADER}:_MultiProcessingDataLoaderIter._next_data",
    reason="The program's generators would show how far the workers have read ahead.",
)
@_outside_per_sample()
def _next_data(next_data: Any, iterator: Any) -> Any:
    epoch, has_workers = _epochs.get(iterator), isinstance(iterator, _Multi)
    if epoch is None:
        if has_workers and iterator not in _switches and is_active():
            _refuse_early_iterator()
        return next_data(iterator)
    epoch.asked += 1
    try:
        if has_workers and epoch.asked == 1:
            for _ in range(iterator._prefetch_factor * iterator._num_workers):
                iterator._try_put_index()
        if epoch.states is None:
            return next_data(iterator)
        with _as_worker(epoch):
            return next_data(iterator)
    finally:
        epoch.sampling.catch_up(epoch.asked - 1)


def _refuse_early_iterator() -> None:
    if not refusal.warn_only:
        raise UnsupportedOpError(
            "This DataLoader's iterator was made before samebits was switched on, so its workers "
            "compute with PyTorch's own kernels. Call iter(loader) again, or take the batch "
            "inside samebits.stock()."
        )
    refusal.refuse("DataLoader", (), "its iterator was made before samebits was switched on")


@_patch(
    f"{_FETCH}:_MapDatasetFetcher.fetch",
    reason="A batch would draw from the generators of whichever process fetches it.",
)
def _fetch(fetch: Any, fetcher: Any, task: Any) -> Any:
    if type(task) is not _Task:
        return fetch(fetcher, task)
    digest = hashlib.sha256(struct.pack("<QQ", task.base_seed, task.number)).digest()
    # Python and NumPy would make one stream of one seed.
    for_torch, for_python, *for_numpy = struct.unpack("<QQ4I", digest)
    seeds = for_torch >> 1, for_python, for_numpy
    if task.is_for_worker:
        object.__setattr__(get_worker_info(), "seed", seeds[0])
        streams.seed_globals(*seeds)
        return fetch(fetcher, task.indices)
    states = streams.global_states()
    try:
        streams.seed_globals(*seeds)
        return fetch(fetcher, task.indices)
    finally:
        streams.set_global_states(states)


@patch(
    "torch.utils.data._utils.collate:collate",
    reason="A worker would give a batch the dtype of its first sample, and not promote.",
)
def _collate(collate: Any, batch: Any, *, collate_fn_map: Any = None) -> Any:
    if (
        get_worker_info()
        and (collate_fn_map or {}).get(type(batch[0])) is collate_tensor_fn
        and len({getattr(x, "dtype", None) for x in batch}) > 1
        and is_active()
    ):
        return torch.stack(batch)
    return collate(batch, collate_fn_map=collate_fn_map)


# An iterable dataset keeps one stream in each worker, as in stock. It may have seeded all workers
# alike to share out one shuffled order, and seeding each batch would then repeat and lose samples.


def _seed_as_stock(base_seed: int, worker: int) -> None:
    streams.seed_globals(base_seed + worker, base_seed + worker, _generate_state(base_seed, worker))


@contextlib.contextmanager
def _as_worker(epoch: _Epoch) -> Iterator[None]:
    states = streams.global_states()
    try:
        streams.set_global_states(epoch.states or states)
        yield
    finally:
        epoch.states = streams.global_states()
        streams.set_global_states(states)


@_patch(
    f"{_FETCH}:_IterableDatasetFetcher.__init__",
    reason="A persistent worker would go on with its streams, where a new one is seeded.",
)
def _begin_in_worker(init: Any, fetcher: Any, dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    global _seeded_by_program
    info = get_worker_info()
    if info and info.dataset is dataset and is_active():
        found = dict(zip(streams.GLOBAL, streams.global_states(), strict=True))
        _seed_as_stock(info.seed - info.id, info.id)
        if _seeded_by_program is None:
            _seeded_by_program = [stream for stream in found if stream.get() != found[stream]]
        for stream in _seeded_by_program:
            stream.set(found[stream])
    init(fetcher, dataset, *args, **kwargs)
