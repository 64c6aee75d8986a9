"""Notices random numbers that were drawn before samebits was switched on, and who holds them."""

import collections
import contextlib
import gc
import sys
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from samebits.dispatch.heap import instances
from samebits.primitives.bypass import bypass

_SAMPLE = 64  # elements of a parameter that are looked at
_NAMED = 5
_NOT_THE_USERS = (str(PurePath(__file__).parents[1]), contextlib.__file__)

_has_checked = False


def warn_once() -> None:
    """Only at the first switching on: what is drawn between two stretches is drawn on purpose."""
    global _has_checked
    if _has_checked:
        return
    with bypass(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        has_drawn, models = _has_drawn(), _models_with_draws()
        if models:  # perhaps only as garbage
            gc.collect()
            models = _models_with_draws()
    _has_checked = True
    if models or has_drawn:
        purpose = f"to initialise {_listed(models)}" if models else "for example to make data"
        warnings.warn(
            f"Random numbers were drawn before samebits.enable(), {purpose}. Those came from "
            "PyTorch's own samplers, and may differ on another machine. Call samebits.enable() "
            "first, then torch.manual_seed(), and then build the model.",
            stacklevel=_level_of_user(),
        )


def _level_of_user() -> int:
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    return level


def _listed(names: list[str]) -> str:
    counts = sorted(collections.Counter(names).items())
    named = [name if count == 1 else f"{name} ({count} of them)" for name, count in counts]
    return ", ".join(named[:_NAMED]) + " and others" * (len(named) > _NAMED)


def _has_drawn() -> bool:
    """Since the generators were last seeded."""
    generator = torch.default_generator
    fresh = torch.Generator().manual_seed(generator.initial_seed())
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    has_moved = not torch.equal(generator.get_state(), fresh.get_state())
    return has_moved or any(gpu.get_offset() for gpu in gpus)


def _members(module: Module, kind: str) -> list[object]:
    """Without running the module's code: it may be half built, or a proxy."""
    members = vars(module).get(kind)
    return list(members.values()) if isinstance(members, dict) else []


def _parameters(model: Module) -> Iterator[tuple[Tensor, int]]:
    """Each with how often its module writes it to initialise it, as PyTorch's layers do."""
    stack: list[object] = [model]
    seen = set()
    while stack:
        module = stack.pop()
        if isinstance(module, Module) and id(module) not in seen:
            seen.add(id(module))
            stack += _members(module, "_modules")
            is_layer = hasattr(type(module), "reset_parameters")
            has_padding = is_layer and vars(module).get("padding_idx") is not None  # a row of zeros
            for x in _members(module, "_parameters"):
                if type(x) is Parameter and _has_values(x) and not _is_from_file(x):
                    yield x, is_layer + has_padding


def _models_with_draws() -> list[str]:
    """The classes of the outermost modules that seem to hold draws."""
    modules = instances(Module)
    inner = {id(child) for module in modules for child in _members(module, "_modules")}
    return [type(m).__name__ for m in modules if id(m) not in inner and _holds_draws(m)]


def _holds_draws(model: Module) -> bool:
    """It passes as loaded if all its parameters were written again after they were initialised.

    A second initialisation writes them too, but usually leaves some constant, such as a bias.
    """
    looks, most_writes = set(), 0
    for x, own_writes in _parameters(model):
        is_drawn = _looks_drawn(x)
        if is_drawn and x._version <= own_writes:
            return True
        looks.add(is_drawn)
        most_writes = max(most_writes, x._version)
    return True in looks and (False in looks or most_writes < 2)


def _has_values(x: Tensor) -> bool:
    is_dense = x.layout is torch.strided and not (x.is_meta or x.is_nested)
    is_real = x.is_floating_point() and x.element_size() > 1
    return is_dense and is_real and 0 < x.numel() <= x.untyped_storage().nbytes()


def _is_from_file(x: Tensor) -> bool:
    """Memory from a file or from NumPy cannot grow. transformers marks what it has loaded."""
    is_foreign = not (x.untyped_storage().resizable() or x.is_shared())
    return is_foreign or "_is_hf_initialized" in vars(x)


def _looks_drawn(x: Tensor) -> bool:
    """Not a constant, an identity or a range."""
    values = x.detach().flatten()[:: x.numel() // _SAMPLE | 1].tolist()
    is_varied = len(set(values)) > 1 or (x.numel() == 1 and x._version > 0)
    return is_varied and any(value * 16 % 1 for value in values)
