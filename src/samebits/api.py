"""The public functions.

Each imports what it needs when called, so that commands which only read receipts do not wait for
PyTorch, and so that a PyTorch we cannot hook is an error of `enable`, not of the import.
"""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal

from samebits.contract import CONTRACT_VERSION

Mode = Literal["raise", "warn"]


def _switch() -> ModuleType:
    import torch

    from samebits.primitives.cpu import modes

    try:  # constants are worked out on import
        return modes.call_in_default(lambda: importlib.import_module("samebits.dispatch.switch"))
    except AttributeError as error:
        raise RuntimeError(
            f"samebits cannot hook into PyTorch {torch.__version__}, which is left as it was: "
            f"{error}"
        ) from error


def _announce(kind: str, op: str = "") -> None:
    from samebits.dispatch import exemptions

    exemptions.announce(kind, op)


def _warn_of_early_draws(stacklevel: int) -> None:
    if _switch().mode() is None:
        from samebits.dispatch import early_draws

        early_draws.warn_once(stacklevel + 1)


def enable(*, on_unsupported: Mode = "raise") -> None:
    """Switch samebits on, for all threads and for the worker processes started from now on.

    An op without a reproducible kernel raises `UnsupportedOpError`. With `on_unsupported="warn"`
    it runs PyTorch's kernel instead, and warns once. The first call also warns if random numbers
    have been drawn already, since those were PyTorch's.
    """
    _warn_of_early_draws(stacklevel=3)
    _switch().hold(None, on_unsupported)
    _announce("warn" if on_unsupported == "warn" else "enable")


def disable() -> None:
    """Switch samebits off, and leave PyTorch as it was before."""
    _switch().release_all()
    _announce("disable")


def is_enabled() -> bool:
    """Whether the process-wide switch is on."""
    return _switch().mode() is not None


@contextlib.contextmanager
def enabled(*, on_unsupported: Mode = "raise") -> Iterator[None]:
    """`enable` for the length of a block or of a decorated function. It nests."""
    _warn_of_early_draws(stacklevel=4)
    with _switch().held(on_unsupported):
        _announce("warn" if on_unsupported == "warn" else "enable")
        yield


@contextlib.contextmanager
def stock() -> Iterator[None]:
    """Use PyTorch's own kernels, in this thread and the backward passes that it starts."""
    from samebits.dispatch.core.stock import choice

    _announce("stock")
    with choice(use_stock=True):
        yield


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
        "kernels": cpu.instruction_set if mode else cpu.requested(),
        "available_kernels": cpu.runnable(),
        "threads": torch.get_num_threads(),
        "cuda": cuda.report(),
    }
