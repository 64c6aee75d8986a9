"""Runs the body of a function, generator, coroutine or asynchronous generator inside a block."""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

Manager = Callable[[], contextlib.AbstractContextManager[Any]]


def decorated(function: Any, block: Manager, lifetime: Manager = contextlib.nullcontext) -> Any:
    """A function of the same kind. A generator leaves the block at each `yield`.

    `lifetime` is around a generator from its first step to its last.
    """
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorated(function.__func__, block, lifetime))
    if not callable(function):
        raise TypeError(f"only a function can be decorated, not a {type(function).__name__}")
    if isinstance(function, type):
        raise TypeError(
            f"only a function can be decorated, not the class {function.__name__}, whose methods "
            "would stay outside the block: decorate those"
        )
    if inspect.isgeneratorfunction(function):
        wrap = _generator
    elif inspect.isasyncgenfunction(function):
        wrap = _asynchronous_generator
    elif inspect.iscoroutinefunction(function):
        wrap = _coroutine
    else:
        wrap = _function
    return functools.wraps(function)(wrap(function, block, lifetime))


def _function(function: Any, block: Manager, lifetime: Manager) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with block():
            result = function(*args, **kwargs)
        # Another decorator, a lambda or a callable object hides a function's kind.
        # A context manager drops its `func`, with which it decorates, when it is entered.
        if isinstance(result, contextlib._GeneratorContextManagerBase) and "func" in vars(result):
            result.gen = _stepped_inside(result.gen, block, lifetime)
            result.func = decorated(result.func, block, lifetime)
        return _stepped_inside(result, block, lifetime)

    return wrapper


def _stepped_inside(result: Any, block: Manager, lifetime: Manager) -> Any:
    wrap = _BY_RESULT.get(type(result))
    return wrap(lambda: result, block, lifetime)() if wrap else result


def _coroutine(function: Any, block: Manager, lifetime: Manager) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with block():
            return await function(*args, **kwargs)

    return wrapper


def _generator(function: Any, block: Manager, lifetime: Manager) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        body = function(*args, **kwargs)
        step, value = body.send, None
        with lifetime():
            while True:
                try:
                    with block():
                        value = step(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    step, value = body.send, (yield value)
                except BaseException as error:  # GeneratorExit too, which closes the body
                    step, value = body.throw, error

    return wrapper


def _asynchronous_generator(function: Any, block: Manager, lifetime: Manager) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body = function(*args, **kwargs)
        # An event loop closes the generators that it has seen start, outside any block. It is to
        # close only the wrapper, which closes the body.
        hooks = sys.get_asyncgen_hooks()
        try:
            sys.set_asyncgen_hooks(None, lambda _: None)
            step = body.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        with lifetime():
            while True:
                try:
                    with block():
                        value = await step
                except StopAsyncIteration:
                    return
                try:
                    step = body.asend((yield value))
                except BaseException as error:
                    step = body.athrow(error)

    return wrapper


_BY_RESULT: dict[type, Callable[[Any, Manager, Manager], Any]] = {
    types.GeneratorType: _generator,
    types.AsyncGeneratorType: _asynchronous_generator,
    types.CoroutineType: _coroutine,
}
