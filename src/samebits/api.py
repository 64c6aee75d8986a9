"""The public functions.

Each imports what it needs when called, so that commands which only read receipts do not wait for
PyTorch, and so that a PyTorch we cannot hook is an error of `enable`, not of the import.
"""

import contextlib
import functools
import importlib.metadata
import platform
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Literal, Protocol, TypeVar

from samebits.contract import CONTRACT_VERSION

Mode = Literal["raise", "warn"]
F = TypeVar("F", bound=Callable[..., Any])


class Block(Protocol):
    """A context manager, and a decorator of functions, generators and coroutines."""

    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...
    def __call__(self, function: F) -> F: ...


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    handler, presses = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda *press: presses.append(press))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if presses:
        handler(*presses[0])


@functools.cache
def _switch() -> ModuleType:
    with _ctrl_c_deferred():  # PyTorch cannot be imported again after half an attempt
        import torch

    try:
        return _import_switch()
    except AttributeError as error:
        raise RuntimeError(
            f"samebits cannot hook into PyTorch {torch.__version__}, which is left as it was: "
            f"{error}"
        ) from error


def _import_switch() -> ModuleType:
    """In a thread, which Ctrl-C does not reach: a module declares its ops and patches as it is
    imported, so it could not be imported again after half an attempt.
    """
    name, errors = "samebits.dispatch.switch", []

    def load() -> None:
        try:
            from samebits.primitives.cpu import modes

            # Constants are worked out on import.
            modes.call_in_default(lambda: importlib.import_module(name))
        except BaseException as error:
            errors.append(error)

    if name not in sys.modules:
        thread = threading.Thread(target=load, name="samebits import")
        try:
            thread.start()
        except RuntimeError:  # in an exit handler, or at the limit of threads
            load()
        else:
            thread.join()
    if errors:
        raise errors[0]
    return importlib.import_module(name)


def _announce(kind: str, op: str = "") -> None:
    from samebits.dispatch import exemptions

    exemptions.announce(kind, op)


def enable(*, on_unsupported: Mode = "raise") -> None:
    """Switch samebits on, for all threads, loaders and process pools, and for new processes.

    An op without a reproducible kernel raises `UnsupportedOpError`. With `on_unsupported="warn"`
    it runs PyTorch's kernel instead, and warns once. The first call also warns if a model has been
    initialised or random numbers have been drawn already, since those were PyTorch's.
    """
    _switch().enable(on_unsupported)


def disable() -> None:
    """Switch samebits off, and leave PyTorch as it was before."""
    _switch().disable()


def is_enabled() -> bool:
    """Whether the process-wide switch is on."""
    return _switch().mode() is not None


def enabled(*, on_unsupported: Mode = "raise") -> Block:
    """`enable` for the length of a block, and for the backward passes through what it computed.

    It nests. As a decorator it covers a function's or a coroutine's body, and a generator's
    between its yields.
    """
    return _switch().Enabled(on_unsupported)


def stock() -> Block:
    """Use PyTorch's own kernels, in this thread or task and the backward passes that it starts.

    As a decorator it covers a function's or a coroutine's body, and a generator's between its
    yields.
    """
    return _switch().Stock()


def per_sample(seeds: Iterable[int]) -> AbstractContextManager[None]:
    """Row i of each draw is what that sample draws alone after `torch.manual_seed(seeds[i])`.

    It holds in this thread or task, for draws without `generator=`, and leaves the default
    generator where it is. A draw whose first dimension is not `len(seeds)` raises RuntimeError.
    """
    return _switch().PerSample(seeds)


def allow(op: Any) -> None:
    """Declare another library's op reproducible, so that it runs instead of being refused.

    `op` is a name such as "mylib::myop", an entry of `torch.ops`, one of its overloads, or a
    function made by `torch.library.custom_op`.
    """
    from samebits.dispatch.core import foreign

    _announce("allow", foreign.allow(op).removesuffix("."))


def fingerprint(obj: Any) -> str:
    """SHA-256, in hexadecimal, over the dtypes, shapes and logical values in `obj`.

    `obj` is a tensor, module or optimiser, or a nested container of them and of plain values.
    """
    from samebits.evidence.fingerprint import fingerprint

    return fingerprint(obj)


def info() -> dict[str, Any]:
    """Versions, the contract, and which kernels are in use."""
    import torch

    from samebits.dispatch.overrides import via_cpu
    from samebits.primitives import cpu, cuda

    mode = _switch().mode()
    return {
        "samebits": importlib.metadata.version("samebits"),
        "contract": CONTRACT_VERSION,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "enabled": mode is not None,
        "on_unsupported": mode,
        "kernels": cpu.kernels if mode else cpu.requested(),
        "available_kernels": cpu.available(),
        "threads": torch.get_num_threads(),
        "cuda": cuda.report(),
        "through_cpu": via_cpu.device_types(),
    }
