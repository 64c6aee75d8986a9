"""Where another PyTorch's optimisers and schedulers reach other numbers than 2.13's."""

import sys
from bisect import bisect_right
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _BatchNorm

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Redirection, add, patch


@patch(
    "torch.optim.lr_scheduler:SequentialLR.__init__",
    reason="It starts with its first scheduler, even if that has no steps.",
    needed_before=(2, 13),
)
def _start_at_due_scheduler(start: Any, sequence: Any, *args: Any, **kwargs: Any) -> None:
    start(sequence, *args, **kwargs)
    if is_active() and (due := bisect_right(sequence._milestones, 0)):
        for group in sequence.optimizer.param_groups:
            _set_rate(group, group["lr"], group["initial_lr"])
        sequence.recursive_undo(sequence._schedulers[0])
        sequence._schedulers[due]._initial_step()
        sequence._last_lr = sequence._schedulers[due].get_last_lr()


def _set_rate(group: dict[str, Any], held: Any, rate: Any) -> None:
    group["lr"] = held.fill_(rate) if isinstance(held, Tensor) else rate


@patch(
    "torch.optim.lr_scheduler:SequentialLR.recursive_undo",
    reason="A rate that is a tensor has just become the initial rate, which steps would overwrite.",
    needed_before=(2, 10),
)
def _separate_rates(undo: Any, sequence: Any, *args: Any, **kwargs: Any) -> None:
    for group in sequence.optimizer.param_groups if is_active() else ():
        if isinstance(group["lr"], Tensor) and group["lr"] is group["initial_lr"]:
            group["lr"] = group["lr"].clone()
    undo(sequence, *args, **kwargs)


@patch(
    "torch.optim.lr_scheduler:ReduceLROnPlateau._reduce_lr",
    reason="It replaces a rate that is a tensor by a float, which is not rounded to its dtype.",
    needed_before=(2, 10),
)
def _keep_tensors(reduce: Any, scheduler: Any, *args: Any, **kwargs: Any) -> None:
    held = [(group, group["lr"]) for group in scheduler.optimizer.param_groups]
    reduce(scheduler, *args, **kwargs)
    for group, rate in held if is_active() else ():
        if group["lr"] is not rate:
            _set_rate(group, rate, group["lr"])


@patch(
    "torch.optim.lbfgs:_strong_wolfe",
    reason="The line search makes up to 25 evaluations, however many `max_eval` leaves it.",
    needed_before=(2, 10),
)
def _search_within_budget(search: Any, *args: Any, **kwargs: Any) -> Any:
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("samebits."):
        frame = frame.f_back
    if is_active() and frame and frame.f_globals is search.__globals__:
        # Only `LBFGS.step` knows how many evaluations it has made.
        kwargs["max_ls"] = frame.f_locals["max_eval"] - frame.f_locals["current_evals"]
    return search(*args, **kwargs)


@patch(
    "torch.optim._muon:_zeropower_via_newtonschulz",
    reason="2.13 normalises a bfloat16 update in place, which without Nesterov is the momentum.",
    needed_since=(2, 15),
)
def _normalize_in_place(
    orthogonalize: Any, grad: Tensor, ns_coefficients: Any, ns_steps: int, eps: float
) -> Tensor:
    result = orthogonalize(grad, ns_coefficients, ns_steps, eps)
    if grad.dtype is torch.bfloat16 and is_active():
        grad.div_(grad.norm().clamp(min=eps))
    return result


def _update_bn(update: Any, loader: Any, model: Module, *args: Any, **kwargs: Any) -> None:
    update(loader, model, *args, **kwargs)
    if is_active() and any(isinstance(x, _BatchNorm) for x in model.modules()):
        model.train(model.training)


add(
    Redirection(
        "torch.optim.swa_utils:update_bn",
        "2.13 leaves every layer in the model's mode, and not in the one that the layer had.",
        _update_bn,
        needed_since=(2, 16),
    )
)
