"""What the kernels' Python code asks of a driver."""

from typing import NamedTuple, Protocol

import torch


class Unavailable(RuntimeError):
    """A kernel cannot be compiled or loaded."""


class Properties(NamedTuple):
    processors: int
    capability: tuple[int, int]
    float32_per_float64: int = 2  # the ratio of their peak rates


class Launcher(Protocol):
    def __call__(self, blocks: int, threads: int, parameters: bytes) -> None: ...


class Driver(Protocol):
    def kernel(self, source: str, name: str, device: torch.device) -> Launcher: ...

    def properties(self, device: torch.device) -> Properties: ...
