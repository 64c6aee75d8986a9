"""Under `per_sample`, the samples' generators are part of PyTorch's global random state.

So whatever saves that state and restores it to repeat some draws, as activation checkpointing does,
repeats those of each sample, even after the block has ended.
"""

from typing import Any

import torch
from torch import Generator, Tensor

from samebits.dispatch.patches.table import patch
from samebits.ops.random import samples
from samebits.primitives.bypass import bypass
from samebits.primitives.twister import STATE_BYTES

_REASON = "Under `per_sample`, each sample has a generator that stands in for the default one."


@patch("torch:get_rng_state", "torch.random:get_rng_state", reason=_REASON)
def _get_state(get: Any) -> Tensor:
    if not samples.in_force():
        return get()
    with bypass():
        return torch.cat([get(), *(generator.get_state() for generator in samples.in_force())])


@patch("torch:set_rng_state", "torch.random:set_rng_state", reason=_REASON)
def _set_state(set_state: Any, new_state: Any) -> None:
    is_bytes = isinstance(new_state, Tensor) and new_state.dtype is torch.uint8
    if not (is_bytes and new_state.numel() > STATE_BYTES and new_state.numel() % STATE_BYTES == 0):
        set_state(new_state)
        samples.replace(torch.default_generator)
        return
    with bypass():
        own, *states = (row.clone() for row in new_state.reshape(-1, STATE_BYTES))
    generators = tuple(Generator("cpu").set_state(state) for state in states)
    set_state(own)
    samples.replace(generators)


@patch("torch.random:_seed_custom_device", reason=_REASON)
def _seed(seed_device: Any, seed: int) -> None:
    """`manual_seed` and `seed` call it, by whatever name they were imported."""
    seed_device(seed)
    for generator in samples.in_force():
        generator.manual_seed(seed)
