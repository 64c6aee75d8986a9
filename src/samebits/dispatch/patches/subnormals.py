"""Keeps subnormals while samebits is on. A request to flush them is met afterwards."""

from typing import Any

from samebits.dispatch.patches.table import Setting, add, patch
from samebits.primitives.cpu import modes, workers

_REASON = "PyTorch's comparisons would read a subnormal as zero."


def _flush(native: Any, mode: bool) -> None:
    native.set_flush_denormal(mode)
    modes.share_with_workers()


def _keep(native: Any) -> bool:
    wanted = modes.flushes_subnormals()
    if wanted:
        _flush(native, False)
    else:
        workers.end()  # they may have started while this thread flushed
    return wanted


def _flush_if_wanted(native: Any, wanted: bool) -> None:
    if wanted:
        _flush(native, True)


_flushing = add(Setting("torch._C:set_flush_denormal", _REASON, _keep, _flush_if_wanted))


@patch("torch:set_flush_denormal", reason=_REASON)
def _postpone(_: Any, mode: bool) -> bool:
    _flushing.wanted = mode
    return False
