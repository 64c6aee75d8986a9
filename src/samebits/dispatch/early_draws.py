"""Notices random numbers that were drawn before samebits was switched on."""

import warnings

import torch

from samebits.primitives.bypass import bypass

_has_checked = False


def warn_once(stacklevel: int) -> None:
    """Only at the first switching on: what is drawn between two stretches is drawn on purpose."""
    global _has_checked
    if _has_checked:
        return
    _has_checked = True
    generator = torch.default_generator
    fresh = torch.Generator().manual_seed(generator.initial_seed())
    with bypass():
        has_drawn = not torch.equal(generator.get_state(), fresh.get_state())
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    if has_drawn or any(gpu.get_offset() for gpu in gpus):
        warnings.warn(
            "Random numbers were drawn before samebits.enable(), for example to initialise a "
            "model. Those came from PyTorch's own samplers, and may differ on another machine. "
            "Call samebits.enable() first, then torch.manual_seed(), and then build the model.",
            stacklevel=stacklevel,
        )
