"""Shows DTensor the sums that transformers' tensor-parallel styles would split by themselves."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch

_STYLES = "transformers.distributed.tensor_parallel"

# Other versions of transformers have other styles, and few of their users split a model.
_patch = functools.partial(patch, is_optional=True)


@_patch(
    f"{_STYLES}:RowwiseParallel.should_use_local_tensors",
    reason="Without gradients, each rank rounds its own product, and the bias is added after that.",
)
def _stays_distributed(is_local: Any, style: Any, module: nn.Module) -> bool:
    if not is_active():
        return is_local(style, module)
    with torch.enable_grad():  # a quantised layer has no other way, and stays local
        return is_local(style, module)


@_patch(
    f"{_STYLES}:ReplicatedWithGradAllReduce.install_forward",
    reason="A norm that all heads share gets the sum of each rank's rounded gradient.",
)
def _install(install: Any, style: Any, module: nn.Module, mesh: Any, **options: Any) -> nn.Module:
    if not is_active():
        return install(style, module, mesh, **options)
    # Hooks, since loading may give the module another `forward`.
    module.register_forward_pre_hook(functools.partial(_join_rows, mesh))
    module.register_forward_hook(functools.partial(_keep_own_rows, mesh), prepend=True)
    return module


def _is_trained(module: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in module.parameters())


def _join_rows(mesh: Any, norm: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Every rank normalises all ranks' rows, so each finds the weight's whole gradient.

    The order of the rows changes no exact sum. So they are joined along the first dimension,
    wherever the heads are.
    """
    from torch.distributed.tensor import DTensor, Shard

    if not _is_trained(norm):
        return args
    return tuple(DTensor.from_local(x.contiguous(), mesh, [Shard(0)]).full_tensor() for x in args)


def _keep_own_rows(mesh: Any, norm: nn.Module, args: Any, rows: Tensor) -> Tensor:
    from torch.distributed.tensor import DTensor, Replicate, Shard

    if not _is_trained(norm):
        return rows
    whole = DTensor.from_local(rows, mesh, [Replicate()])
    return whole.redistribute(placements=[Shard(0)]).to_local()


@_patch(
    "transformers.distributed.expert_parallel:AutoEP.__call__",
    reason="Without gradients, each rank rounds the sum over its own experts.",
)
def _exchange_tokens(choose: Any, experts: Any, *args: Any, **kwargs: Any) -> Any:
    if is_active() and experts.megamoe is None:
        return experts.all_to_all(*args, **kwargs)
    return choose(experts, *args, **kwargs)
