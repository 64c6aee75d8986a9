"""The steps of PyTorch's Python layer that a watcher has to see whole, or would not see at all."""

import functools
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.data import dataloader
from torch.utils.data._utils import fetch

from samebits.dispatch.patches.patching import Patch, wrapped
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


def _unseen(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with unwatched():
        return function(*args, **kwargs)


def _object_collectives() -> list[Patch]:
    """They pass Python objects, such as host names and timings, as tensors of bytes."""
    if not torch.distributed.is_available():
        return []
    modules = torch.distributed, torch.distributed.distributed_c10d
    names = [name for name in dir(modules[0]) if name.endswith(("_object", "_object_list"))]
    return [wrapped(m, name, _unseen) for m in modules for name in names if hasattr(m, name)]


def patches(witness: Witness) -> list[Patch]:
    def reveal(name: str, shares: bool, method: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not is_watched():
            return method(x, *args, **kwargs)
        with unwatched():
            result = method(x, *args, **kwargs)
            witness.revealed(name, x)
            if shares:
                witness.shared(x)
        return result

    def adopt(function: Any, *args: Any, **kwargs: Any) -> Any:
        x = function(*args, **kwargs)
        if is_watched():
            with unwatched():
                witness.borrowed(x)
        return x

    def adam(function: Any, *lists: Any, **options: Any) -> Any:
        step = functools.partial(function, *lists, **options)
        if not is_watched() or options.get("differentiable") or len(lists) < 6:
            return step()
        numbers = {k: v for k, v in options.items() if k not in ("foreach", "fused")}
        with unwatched():
            inputs = *lists[:6], *numbers.values()
            return witness.optimize("torch.optim.Adam", step, inputs, lists[0], lists[2:6])

    def load(gives_batch: bool, method: Any, *args: Any, **kwargs: Any) -> Any:
        step = functools.partial(method, *args, **kwargs)
        return witness.load(step, gives_batch) if is_watched() else step()

    def fetch_batch(method: Any, *args: Any) -> Any:
        step = functools.partial(method, *args)
        return witness.fetch(step) if is_watched() else step()

    def seed(function: Any) -> Any:
        witness.seeded_by_chance(drawn := function())
        return drawn

    def then(method: Any, future: Any, callback: Any) -> Any:
        # Which thread runs a callback, and when, depends on when the future is done.
        return method(future, functools.partial(_unseen, callback))

    partial = functools.partial
    return [
        wrapped(Tensor, "numpy", partial(reveal, "Tensor.numpy", True)),
        wrapped(Tensor, "__dlpack__", partial(reveal, "Tensor.__dlpack__", True)),
        wrapped(Tensor, "tolist", partial(reveal, "Tensor.tolist", False)),
        wrapped(Tensor, "__repr__", partial(reveal, "Tensor.__repr__", False)),
        wrapped(torch, "frombuffer", adopt),
        wrapped(torch._C, "_from_dlpack", adopt),
        wrapped(sys.modules["torch.optim.adam"], "adam", adam),
        wrapped(dataloader.DataLoader, "__iter__", partial(load, False)),
        wrapped(dataloader._BaseDataLoaderIter, "__next__", partial(load, True)),
        wrapped(fetch._MapDatasetFetcher, "fetch", fetch_batch),
        wrapped(fetch._IterableDatasetFetcher, "fetch", fetch_batch),
        wrapped(torch, "seed", seed),
        wrapped(torch.random, "seed", seed),
        wrapped(torch._C.Future, "then", then),
        *_object_collectives(),
    ]
