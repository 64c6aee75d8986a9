"""Chooses the form in which a program runs, and launches it."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from samebits.primitives import cpu
from samebits.primitives.cuda import comparison, runtime
from samebits.primitives.cuda.formulas import interpreter, mpfr_queue, self_test
from samebits.primitives.cuda.formulas.compiled import compiled
from samebits.primitives.cuda.formulas.form import Form
from samebits.primitives.cuda.formulas.stages import Staged
from samebits.primitives.cuda.interface import Unavailable

_THREADS, _WARP = 256, 32

WORTH_COMPILING = 1 << 24
"""The cost, over all elements, from which the interpreter takes longer than the call around it."""

_BUSY_THREADS = 1 << 14
"""Fewer threads than this finish no sooner, so a long row counts as if there were so many."""


class _Variant:
    """A program for one signature: the precision, the pack's width and the kind of each tensor."""

    def __init__(self, code: bytes, signature: bytes) -> None:
        self._code, self.signature = code, signature
        wide, self._width = signature[:2]
        self._kinds = list(zip(signature[2::2], signature[3::2], strict=True))
        dtypes = [dtype if access else None for dtype, access in self._kinds]
        self.program = Staged(code, dtypes, bool(wide))

    @functools.cached_property
    def small(self) -> Form | None:
        return interpreter.interpreted(self.program) or self.large

    @functools.cached_property
    def large(self) -> Form | None:
        return compiled(self.program, self._kinds, self._width)

    def trials(self) -> Iterator[tuple[Any, ...]]:
        return self_test.trials_of(self._code, self.program, self._kinds)


_variant = functools.lru_cache(maxsize=1 << 12)(_Variant)

_obstacles: dict[tuple[runtime.Module, torch.device], str | None] = {}


def _self_test(variant: _Variant, module: runtime.Module, device: torch.device) -> None:
    """Each compiled form is new machine code, for which no other kernel's trials speak."""
    if (module, device) not in _obstacles:
        kernel = functools.partial(run_program, on_trial=variant)
        obstacle = comparison.obstacle("run_program", kernel, variant.trials(), device)
        _obstacles[module, device] = obstacle
    if obstacle := _obstacles[module, device]:
        raise Unavailable(obstacle)


def run_program(
    code: bytes,
    operands: tuple[Any, ...],
    dtypes: Any,
    outs: Any,
    dim: int | None,
    wide: bool,
    on_trial: _Variant | None = None,
) -> Any:
    call = code, operands, dtypes, outs, dim, wide, runtime.empty
    results, plan = cpu.native.plan_program(*call, False)
    if plan is None or plan is ...:
        return results if plan is None else runtime.NO_KERNEL
    # The copies are of operands, and must live until the launch.
    device, signature, layout, count, length, group, overwrites, _copies = plan
    variant = _variant(code, signature)
    needs_mpfr = variant.program.needs_mpfr
    if needs_mpfr and overwrites:
        results, plan = cpu.native.plan_program(*call, True)
        if plan is ...:
            return runtime.NO_KERNEL
        device, signature, layout, count, length, group, overwrites, _copies = plan
        variant = _variant(code, signature)

    work = variant.program.cost * max(
        count * length, length // group * _BUSY_THREADS * (length > 1)
    )
    form = variant.large if on_trial or work >= WORTH_COMPILING else variant.small
    if form is None:
        return runtime.NO_KERNEL
    module, kernel, words, padding, batch = form
    if on_trial:
        assert signature == on_trial.signature, "the trial has missed its kernel"
    elif module is not interpreter.MODULE:
        _self_test(variant, module, device)
    threads = group if group > _WARP else _THREADS
    blocks = -(-count // (threads // group if variant.program.has_rows else threads * batch))

    def launch(box: bytes) -> None:
        module.launch(kernel, device, blocks, threads, b"".join((box, words, layout, padding)))

    if needs_mpfr:
        mpfr_queue.run_until_answered(launch, device)
    else:
        launch(mpfr_queue.CLOSED)
    return results
