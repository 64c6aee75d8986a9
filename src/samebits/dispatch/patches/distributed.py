"""What the exact collectives need of torch.distributed's Python objects."""

import functools
from typing import Any

import torch.distributed as dist

from samebits.dispatch.overrides import background, collectives
from samebits.dispatch.patches.table import patch


def _count_coalescing(step: int, method: Any, *args: Any) -> Any:
    collectives.count_coalescing(step)
    return method(*args)


if dist.is_available():
    for _name, _step in (("_start_coalescing", 1), ("_end_coalescing", -1)):
        patch(
            f"torch.distributed:ProcessGroup.{_name}",
            reason="While NCCL holds back a group's calls, a reduction would combine what has not "
            "arrived.",
        )(functools.partial(_count_coalescing, _step))

    patch(
        "torch.distributed:Work.wait",
        reason="The Work of a future takes no timeout, and hides the future's error.",
        is_still_needed=background.has_work,
    )(background.wait)
