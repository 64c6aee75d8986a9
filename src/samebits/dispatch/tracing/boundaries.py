"""The steps of PyTorch's Python layer that a watcher has to see whole, or would not see at all."""

import contextlib
import functools
import multiprocessing
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope, patch
from samebits.dispatch.tracing.watching import is_watched, unwatched

Step = Callable[[], Any]


class Witness(Protocol):
    def revealed(self, name: str, x: Tensor) -> None:
        """Python reads a tensor's values."""

    def shared(self, x: Tensor) -> None:
        """Code outside PyTorch can write a tensor's memory from now on."""

    def borrowed(self, x: Tensor) -> None:
        """A tensor was made over a buffer, or over another library's array."""

    def optimize(self, name: str, step: Step, inputs: Any, parameters: Any, state: Any) -> Any:
        """Runs an optimiser's step, whose ops depend on the device."""

    def load(self, step: Step, gives_batch: bool) -> Any:
        """Runs a step of a DataLoader, whose ops depend on its workers and on their timing."""

    def fetch(self, step: Step) -> Any:
        """Runs the dataset's code for one batch, in a worker or inside `load`."""

    def seeded_by_chance(self, seed: int) -> None:
        """torch.seed() has drawn this seed."""


def is_starting_up() -> bool:
    """Whether a spawned process is repeating its parent's imports, as a forked one does not."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


_witness: Witness
_recording = functools.partial(patch, scope=Scope.RECORDING)


@contextlib.contextmanager
def shown_to(witness: Witness) -> Iterator[None]:
    global _witness
    _witness = witness
    try:
        table.apply(Scope.RECORDING)
        yield
    finally:
        table.restore(Scope.RECORDING)


def _reveal(name: str, shares: bool, method: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_watched():
        return method(x, *args, **kwargs)
    with unwatched():
        result = method(x, *args, **kwargs)
        _witness.revealed(name, x)
        if shares:
            _witness.shared(x)
    return result


for _name, _shares in {
    "numpy": True,
    "__dlpack__": True,
    "tolist": False,
    "__repr__": False,
}.items():
    _recording(f"torch:Tensor.{_name}", reason="Values leave PyTorch without an op.")(
        functools.partial(_reveal, f"Tensor.{_name}", _shares)
    )


@_recording("torch:frombuffer", "torch._C:_from_dlpack", reason="Values enter without an op.")
def _adopt(function: Any, *args: Any, **kwargs: Any) -> Any:
    x = function(*args, **kwargs)
    if is_watched():
        with unwatched():
            _witness.borrowed(x)
    return x


@_recording("torch.optim.adam:adam", reason="Its ops depend on the device.")
def _adam(function: Any, *lists: Any, **options: Any) -> Any:
    step = functools.partial(function, *lists, **options)
    if not is_watched() or options.get("differentiable") or len(lists) < 6:
        return step()
    numbers = {k: v for k, v in options.items() if k not in ("foreach", "fused")}
    with unwatched():
        inputs = *lists[:6], *numbers.values()
        return _witness.optimize("torch.optim.Adam", step, inputs, lists[0], lists[2:6])


def _load(gives_batch: bool, method: Any, *args: Any, **kwargs: Any) -> Any:
    step = functools.partial(method, *args, **kwargs)
    return _witness.load(step, gives_batch) if is_watched() else step()


for _name, _gives_batch in (("DataLoader.__iter__", False), ("_BaseDataLoaderIter.__next__", True)):
    _recording(
        f"torch.utils.data.dataloader:{_name}",
        reason="A loader's ops depend on its workers, and on their timing.",
    )(functools.partial(_load, _gives_batch))


@_recording(
    "torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch",
    "torch.utils.data._utils.fetch:_IterableDatasetFetcher.fetch",
    reason="A batch's ops run in a worker or in the main process.",
)
def _fetch(method: Any, *args: Any) -> Any:
    step = functools.partial(method, *args)
    return _witness.fetch(step) if is_watched() else step()


@_recording("torch:seed", "torch.random:seed", reason="Draws from such a seed cannot be repeated.")
def _seed(function: Any) -> Any:
    _witness.seeded_by_chance(drawn := function())
    return drawn


def _unseen(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with unwatched():
        return function(*args, **kwargs)


@_recording(
    "torch._C:Future.then",
    reason="Which thread runs a callback, and when, depends on when the future is done.",
)
def _then(method: Any, future: Any, callback: Any) -> Any:
    return method(future, functools.partial(_unseen, callback))


_OBJECT_COLLECTIVES = """all_gather_object broadcast_object_list gather_object recv_object_list
    scatter_object_list send_object_list"""

for _name in _OBJECT_COLLECTIVES.split() if torch.distributed.is_available() else ():
    _recording(
        f"torch.distributed:{_name}",
        f"torch.distributed.distributed_c10d:{_name}",
        reason="They pass Python objects, such as host names and timings, as tensors of bytes.",
    )(_unseen)
