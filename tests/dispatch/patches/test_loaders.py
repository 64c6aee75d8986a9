"""One seed gives one sequence of batches, with any workers."""

import hashlib
import itertools
import os
import random
import struct

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler, Sampler, dataloader
from torch.utils.data.datapipes.iter import IterableWrapper

import samebits
from support.inputs.datasets import Noisy, NoisyBatches, Stream, collate, draws

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork"),
]


def seed(value=0):
    torch.manual_seed(value), random.seed(value), np.random.seed(value)


def loader_of(dataset, workers=0, persistent=False, method="fork", **options):
    return DataLoader(
        dataset,
        num_workers=workers,
        persistent_workers=persistent,
        multiprocessing_context=method if workers else None,
        **{"batch_size": 2, "collate_fn": collate} | options,
    )


def training(*args, options=dict, step=draws, **kwargs):
    """The batches and the program's own draws, in epochs that are whole, left early and unused."""
    seed()
    loader, log = loader_of(*args, **kwargs, **options()), []
    for length in None, 2, 0, 6:
        batches = iter(loader)
        log.append(step())
        log += [(batch, step()) for batch in itertools.islice(batches, length)]
    return log, draws()


class Lazy(Sampler):
    """Draws each index when it is asked for."""

    def __init__(self):
        self.numpy, self.python = np.random.default_rng(1), random.Random(2)

    def __iter__(self):
        for _ in range(14):
            parts = torch.randint(99, ()), random.randrange(99), np.random.randint(99)
            yield int(sum(parts) + self.numpy.integers(99) + self.python.randrange(99))


class Eager(Sampler):
    def __iter__(self):
        return iter(torch.randperm(14).tolist())


def own_generator():
    return torch.Generator().manual_seed(3)


OPTIONS = {
    "shuffled": lambda: {"shuffle": True, "worker_init_fn": seed},
    "generator": lambda: {"shuffle": True, "generator": own_generator()},
    "default generator": lambda: {"shuffle": True, "generator": torch.default_generator},
    "replacement": lambda: {
        "sampler": RandomSampler(range(14), True, 70, own_generator()),
        "batch_size": 10,
    },
    "lazy": lambda: {"sampler": Lazy()},
    "eager, unbatched": lambda: {"sampler": Eager(), "batch_size": None},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_persistent_workers_make_no_difference(on, name):
    options = OPTIONS[name]
    assert training(Noisy(), 2, True, options=options) == training(Noisy(), options=options)


@pytest.mark.parametrize(
    "workers", [(1, False, "fork"), (5, True, "fork"), (1, True, "spawn")], ids=str
)
def test_nor_does_their_number_or_kind(on, workers):
    want = training(NoisyBatches(), shuffle=True)
    assert training(NoisyBatches(), *workers, shuffle=True) == want


@pytest.mark.parametrize("name", OPTIONS)
def test_the_order_and_the_generators_are_those_of_pytorchs_loader(on, name, monkeypatch):
    """With nothing but the sampler drawing. A lazy one shares its streams with the program."""
    run = {"options": OPTIONS[name], "collate_fn": repr, "step": list if name == "lazy" else draws}
    got = training(range(999), **run)
    monkeypatch.setattr("samebits.dispatch.patches.loaders.is_active", lambda: False)
    assert got == training(range(999), **run)


def test_fetching_moves_no_generator_of_the_program(on):
    assert training(Noisy())[1] == training(range(14), collate_fn=list)[1]
    assert training(Stream())[1] == training(range(8), collate_fn=list)[1]


def test_a_batch_has_the_documented_seeds(on):
    seed()
    batches = list(loader_of(range(6)))
    seed()
    base = torch.empty((), dtype=torch.int64).random_().item()
    for number, (_, drawn) in enumerate(batches):
        digest = hashlib.sha256(struct.pack("<QQ", base, number)).digest()
        torch.manual_seed(int.from_bytes(digest[:8], "little") // 2)
        random.seed(int.from_bytes(digest[8:16], "little"))
        np.random.seed(np.frombuffer(digest[16:], "<u4"))
        assert drawn == draws()


def test_batches_out_of_order_are_the_same_batches(on):
    def epoch(workers):
        seed()
        return sorted(loader_of(Noisy(), workers, shuffle=True, in_order=not workers))

    assert epoch(3) == epoch(0)


class Faulty(Noisy):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return {3: sample}[index + 1] if index == 3 else sample


def test_an_error_changes_no_later_batch(on):
    def epoch(workers):
        seed()
        batches = iter(loader_of(Faulty(), workers))
        first = next(batches)
        with pytest.raises(KeyError, match="4"):
            next(batches)
        return first, list(batches), draws()

    assert epoch(2) == epoch(0)


def test_an_iterable_dataset_has_a_stream_in_each_worker(on):
    assert training(Stream(), 1, True) == training(Stream())
    assert training(Stream(), 2, True) == training(Stream(), 2)
    loader = loader_of(Stream(), 2, True, worker_init_fn=lambda _: random.seed(7))
    for _ in range(2):
        samples = [sample for batch, _ in loader for sample in batch]
        assert sorted(i for i, _ in samples) == list(range(8))
        assert len({drawn[0] for _, drawn in samples}) == 8


def test_a_datapipe_is_shuffled_anew_for_persistent_workers(on):
    def run(*workers):
        pipe = IterableWrapper(range(14)).shuffle().sharding_filter()
        return training(pipe, *workers)

    assert run(1, True) == run()


def test_samples_of_several_dtypes_are_promoted_in_a_worker_too(on):
    samples = [np.float32([1]), np.float64([0.1])]
    (batch,) = loader_of(samples, 1, collate_fn=None)
    assert batch.tolist() == [[1], [0.1]]


def are_exact(batches):
    return {sample[-1] for samples, _ in batches for sample in samples}


def test_persistent_workers_follow_the_switch():
    loader = loader_of(Noisy(), 1, True)
    assert are_exact(loader) == {False}
    with samebits.enabled():
        assert are_exact(loader) == {True}
        with samebits.stock():
            assert are_exact(loader) == {False}
        assert are_exact(loader) == {True}
    assert are_exact(loader) == {False}


def test_an_epoch_ends_as_it_began_or_is_refused():
    early = iter(loader_of(Noisy(), 1))
    with samebits.enabled():
        with pytest.raises(samebits.UnsupportedOpError, match="DataLoader's iterator"):
            next(early)
        with samebits.stock():
            assert are_exact(early) == {False}
        late = iter(loader_of(Noisy(), 1))
    assert are_exact(late) == {True}


def test_an_iterator_that_fetches_in_its_own_way_gets_plain_indices(on):
    class Indices(dataloader._SingleProcessDataLoaderIter):
        def _next_data(self):
            return self._next_index()

    assert list(Indices(loader_of(range(3)))) == [[0, 1], [2]]
