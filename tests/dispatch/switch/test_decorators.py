"""`enabled()` and `stock()` on every kind of function."""

import asyncio
import contextlib
import inspect

import pytest

import samebits
from support.inputs.probes import is_exact


@pytest.fixture(params=["enabled", "stock"])
def case(request):
    """A decorator, and whether sums are exact inside it. Outside they are the opposite."""
    if request.param == "stock":
        samebits.enable()
    yield getattr(samebits, request.param)(), request.param == "enabled"
    assert is_exact() == samebits.is_enabled() == (request.param == "stock")


def test_a_generator_is_inside_and_its_caller_is_not(case):
    decorator, inside = case
    log = []

    @decorator
    def steps(first):
        """Kept."""
        try:
            sent = yield first, is_exact()
            try:
                yield sent, is_exact()
            except KeyError as error:
                yield error.args[0], is_exact()
            return "done", is_exact()
        finally:
            log.append(is_exact())

    assert inspect.isgeneratorfunction(steps) and steps.__doc__ == "Kept."
    run, closed, failed = steps(1), steps(0), steps(0)
    assert next(run) == (1, inside) and is_exact() != inside
    assert samebits.is_enabled() != inside
    next(closed), next(failed)
    assert run.send(2) == (2, inside)
    assert run.throw(KeyError(3)) == (3, inside) and is_exact() != inside
    with pytest.raises(StopIteration) as stop:
        next(run)
    assert stop.value.value == ("done", inside)
    closed.close()
    with pytest.raises(OSError, match="thrown"):
        failed.throw(OSError("thrown"))
    assert log == [inside] * 3


def test_an_asynchronous_generator_is_inside_and_its_caller_is_not(case):
    decorator, inside = case
    log, unfinished = [], []

    @decorator
    async def steps():
        try:
            await asyncio.sleep(0)
            sent = yield await asyncio.to_thread(is_exact)
            try:
                yield sent, is_exact()
            except KeyError:
                yield "caught", is_exact()
        finally:
            await asyncio.sleep(0)
            log.append(is_exact())

    async def main():
        run, closed, left = steps(), steps(), steps()
        unfinished.append(left)  # for the loop to close
        for generator in run, closed, left:
            assert await anext(generator) == inside != is_exact()
        assert await run.asend(2) == (2, inside)
        assert await run.athrow(KeyError()) == ("caught", inside)
        assert [x async for x in run] == []
        await closed.aclose()

    assert inspect.isasyncgenfunction(steps)
    asyncio.run(main())
    assert log == [inside] * 3


def test_coroutines_may_overlap_and_be_cancelled(case):
    decorator, inside = case

    @decorator
    async def serve(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return is_exact()

    async def main():
        endless = asyncio.ensure_future(serve(10**9))
        results = await asyncio.gather(serve(1), serve(3))
        endless.cancel()
        return results

    assert inspect.iscoroutinefunction(serve)
    assert asyncio.run(main()) == [inside] * 2


def test_methods_recursion_and_hidden_generators(case):
    decorator, inside = case

    class Tree:
        @decorator
        def walk(self, depth):
            if depth:
                yield from self.walk(depth - 1)
            yield is_exact()

        @decorator
        @classmethod
        def count(cls, depth):
            return [*(cls.count(depth - 1) if depth else ()), is_exact()]

        @decorator
        @staticmethod
        def hidden():
            return (is_exact() for _ in range(2))

    assert [*Tree().walk(1), *Tree.count(1), *Tree().hidden()] == [inside] * 6


def test_bad_arguments_are_errors_at_once():
    with pytest.raises(ValueError, match="on_unsupported"):
        samebits.enabled(on_unsupported="ignore")
    with pytest.raises(TypeError, match="not a property"):
        samebits.stock()(property())


def test_a_context_managers_own_code_is_inside_and_its_body_is_not(case):
    decorator, inside = case
    log = []

    def steps():
        log.append(is_exact())
        with contextlib.suppress(KeyError):
            yield
        log.append(is_exact())

    @decorator
    @contextlib.asynccontextmanager
    async def awaited():
        log.append(is_exact())
        yield
        log.append(is_exact())

    async def main():
        async with awaited():
            log.append(is_exact())

    manager = decorator(contextlib.contextmanager(steps))
    with manager():
        log.append(is_exact())
        raise KeyError
    manager()(lambda: log.append(is_exact()))()
    asyncio.run(main())
    assert log == [inside, not inside, inside] * 3


def test_a_class_is_refused(case):
    with pytest.raises(TypeError, match="not the class dict"):
        case[0](dict)
