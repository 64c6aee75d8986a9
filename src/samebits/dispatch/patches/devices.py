"""Notices a device that joins PyTorch while samebits is on, and gives it the CPU's routes."""

from typing import Any

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides.registration import registrations
from samebits.dispatch.patches.table import patch


@patch(
    "torch:_register_device_module",
    "torch._C:_lazy_ts_backend._init",
    reason="The new device's ops are to go through the CPU.",
)
def _after_new_device(register: Any, *args: Any, **kwargs: Any) -> None:
    register(*args, **kwargs)
    registrations.guard_devices()


@patch(
    "torch.utils._foreach_utils:_get_foreach_kernels_supported_devices",
    reason="Clipping would call other ops on the other devices, and their receipts would differ.",
)
def _with_foreach(supported: Any) -> list[str]:
    others = ["mps", "lazy", "xla", "hpu", "maia", "ipu", "ve"] if is_active() else []
    return [*supported(), *others]
