"""Whom a `stock()` block reaches."""

import asyncio
import concurrent.futures
import contextlib
import contextvars

import pytest
import torch

import samebits
from samebits.dispatch.core import stock
from support.inputs.probes import is_exact


@pytest.fixture(autouse=True)
def nothing_stays_open(on):
    yield
    assert not stock.open_blocks and is_exact()


def test_a_task_keeps_its_block_and_hands_it_to_those_that_it_starts():
    async def probe():
        await asyncio.sleep(0)
        return is_exact()

    async def outside(entered, seen):
        with samebits.stock():
            entered.set()
            await seen.wait()
            inside = is_exact(), *await asyncio.gather(probe())
            late = asyncio.ensure_future(probe())
        return *inside, await late

    async def neighbour(entered, seen):
        await entered.wait()
        seen.set()
        return is_exact()

    async def main():
        events = asyncio.Event(), asyncio.Event()
        return await asyncio.gather(outside(*events), neighbour(*events))

    assert asyncio.run(main()) == [(False, False, True), True]


def directly():
    with samebits.stock():
        while True:
            yield is_exact()


@contextlib.contextmanager
def wrapped():
    with samebits.stock():
        yield


def indirectly():
    with contextlib.ExitStack() as stack:
        stack.enter_context(wrapped())
        while True:
            yield is_exact()


@pytest.mark.parametrize("generator", [directly, indirectly])
def test_a_generator_keeps_its_block_wherever_it_is_resumed(generator):
    steps = generator()
    assert not next(steps) and is_exact()
    with samebits.enabled():
        assert not next(steps) and is_exact()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert not pool.submit(next, steps).result()
        pool.submit(steps.close).result()


def test_an_asynchronous_generator_keeps_its_block():
    async def steps():
        with samebits.stock():
            for _ in range(2):
                await asyncio.sleep(0)
                yield is_exact()

    async def main():
        return [(inside, is_exact()) async for inside in steps()]

    assert asyncio.run(main()) == [(False, True)] * 2


def test_a_block_inside_a_generators_block_wins():
    def steps():
        with samebits.stock():
            yield samebits.enabled()(is_exact)(), is_exact()

    assert list(steps()) == [(True, False)]


@pytest.fixture
def in_stock(nothing_stays_open):
    with wrapped():
        yield


def test_context_managers_and_fixtures_pass_their_block_on(in_stock):
    assert not is_exact()


def test_blocks_may_end_in_any_order():
    first, second = samebits.stock(), samebits.stock()
    for _ in range(2):
        first.__enter__(), second.__enter__()
        with pytest.raises(RuntimeError, match="open already"):
            first.__enter__()
        first.__exit__(None, None, None)
        assert not is_exact()
        second.__exit__(None, None, None)
        assert is_exact()


def test_a_backward_pass_takes_the_block_to_other_contexts():
    """Autograd's thread for a device has an empty context."""
    seen, x = [], torch.ones((), requires_grad=True)
    x.register_hook(lambda _: seen.append(contextvars.Context().run(is_exact)))
    with samebits.stock():
        (x * 2).backward()
        with samebits.enabled():
            (x * 2).backward()
    (x * 2).backward()
    assert seen == [False, True, True]


@pytest.mark.parametrize("block", [samebits.stock, samebits.enabled])
def test_an_exception_leaves_a_block_in_a_generator(block):
    def steps():
        with block():
            yield
            raise KeyError
        yield

    with pytest.raises(KeyError):
        list(steps())
