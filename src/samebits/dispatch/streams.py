"""One interface to PyTorch's CPU generators, Python's and NumPy's."""

import ctypes
import dataclasses
import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.primitives.bypass import bypass

_FARTHEST = 1 << 26  # bytes of a stream that `distance` searches


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    get: Callable[[], Any]
    """The generator's state, which `==` can compare."""
    set: Callable[[Any], object]
    take: Callable[[int], bytes]
    """Draws so many bytes, four from each word."""
    seed: Callable[[int], object]
    """Starts it anew, from a number of 64 bits."""

    def distance(self, start: Any, end: Any) -> int | None:
        """How many bytes lead from one state to another, if they do. It moves the generator."""
        self.set(end)
        ahead = self.take(24)[8:]  # a state may begin with half a word that was kept back
        size = 1 << 10
        while size <= _FARTHEST:
            self.set(start)
            position = self.take(size).find(ahead)
            if position >= 8:
                return position - 8
            size *= 4
        return None


def _bytes(x: Tensor) -> bytes:
    return ctypes.string_at(x.data_ptr(), x.nbytes)


class _TorchState:
    def __init__(self, generator: torch.Generator) -> None:
        self.tensor = generator.get_state()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TorchState) and _bytes(self.tensor) == _bytes(other.tensor)


def _of_torch(generator: torch.Generator) -> Stream:
    def take(size: int) -> bytes:
        with bypass():
            words = torch.empty(size // 4, dtype=torch.int32, device="cpu")
            return _bytes(words.random_(generator=generator)) if size else b""

    get = functools.partial(_TorchState, generator)
    return Stream(get, lambda state: generator.set_state(state.tensor), take, generator.manual_seed)


def _with_lists(state: dict[str, Any]) -> dict[str, Any]:
    """Unlike arrays, they compare as a whole, and NumPy reads them ten times as fast."""
    for part in state, state["state"]:
        part.update({key: x.tolist() for key, x in part.items() if isinstance(x, np.ndarray)})
    return state


def _of_numpy(generator: Any) -> Stream:
    def get() -> dict[str, Any]:
        return _with_lists(generator.get_state(legacy=False))

    def seed(number: int) -> None:
        generator.seed(divmod(number, 1 << 32))

    return Stream(get, generator.set_state, generator.bytes, seed)


def _of_python(generator: Any) -> Stream:
    return Stream(generator.getstate, generator.setstate, generator.randbytes, generator.seed)


TORCH, PYTHON, NUMPY = _of_torch(torch.default_generator), _of_python(random), _of_numpy(np.random)
GLOBAL = TORCH, PYTHON, NUMPY
_GLOBAL_BY_ID = {
    id(torch.default_generator): TORCH,
    id(random._inst): PYTHON,
    id(random): PYTHON,
    id(np.random.mtrand._rand): NUMPY,
    id(np.random): NUMPY,
}


def stream_of(x: object) -> Stream | None:
    """None unless it is a generator whose state can be set."""
    if id(x) in _GLOBAL_BY_ID:
        return _GLOBAL_BY_ID[id(x)]
    if isinstance(x, torch.Generator) and x.device.type == "cpu":
        return _of_torch(x)
    if isinstance(x, random.Random) and not isinstance(x, random.SystemRandom):
        return _of_python(x)
    if isinstance(x, np.random.RandomState):
        return _of_numpy(x)
    if isinstance(x, np.random.Generator):
        bits: Any = x.bit_generator
        set_state = functools.partial(setattr, bits, "state")

        def seed(number: int) -> None:
            set_state(type(bits)(number).state)

        return Stream(lambda: _with_lists(bits.state), set_state, x.bytes, seed)
    return None


def seed_globals(for_torch: int, for_python: int, for_numpy: Any) -> None:
    torch.default_generator.manual_seed(for_torch)
    random.seed(for_python)
    np.random.seed(for_numpy)


def global_states() -> list[Any]:
    return [stream.get() for stream in GLOBAL]


def set_global_states(states: list[Any]) -> None:
    for stream, state in zip(GLOBAL, states, strict=True):
        stream.set(state)
