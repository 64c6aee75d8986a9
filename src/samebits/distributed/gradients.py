"""The gradient of a global batch, whichever ranks compute its micro-batches."""

import collections
import hashlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from samebits.dispatch import internals
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.overrides.ordering import graph_leaves
from samebits.distributed.buffers import Buffers, refusal
from samebits.distributed.ranks import Ranks, listed, majority, named
from samebits.distributed.totals import Totals
from samebits.ops.random.keys import next_key
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS

_AGREED = {
    "count": "the number of micro-batches. Give every rank the whole global batch",
    "model": "the model's names, shapes, dtypes, or which of its parts train",
    "key": "the state of the default generator. Seed all ranks alike, and put the draws that only "
    "some of them make inside torch.random.fork_rng()",
}


def backward(
    model: nn.Module,
    loss: Callable[[Any], Tensor],
    micro_batches: Sequence[Any],
    share: Iterable[int] | None,
    ranks: Ranks,
    *,
    is_mean: bool = True,
) -> Tensor:
    """`loss` may run its own backward pass, and return a value without a graph."""
    step: _Step

    def compute() -> dict[str, Any]:
        nonlocal step
        step, count = _Step(model, ranks), len(micro_batches)
        indices = range(ranks.rank, count, ranks.size) if share is None else share
        return step.run(loss, micro_batches, _checked(indices, count))

    reports = ranks.reports(compute)
    for key, what in _AGREED.items():
        usual, odd = majority([report[key] for report in reports])
        if odd:
            raise RuntimeError(f"{named(odd)} and {named(usual)} differ in {what}.")
    count = reports[0]["count"]
    times = collections.Counter(index for report in reports for index in report["share"])
    if wrong := [index for index in range(count) if times[index] != 1]:
        raise ValueError(f"the shares must hold each micro-batch once, but not so {listed(wrong)}")
    divisor = count if is_mean else 1
    step.finish(reports, count, divisor)
    losses = [value for report in reports for value in report["losses"]]
    terms = torch.tensor(losses, dtype=torch.float64, device="cpu")
    return sums.total(terms, (0,), divisor=divisor)


def _checked(share: Iterable[int], count: int) -> list[int]:
    if not count:
        raise ValueError("there must be at least one micro-batch")
    indices = [operator.index(index) for index in share]
    if outside := [index for index in indices if not 0 <= index < count]:
        raise ValueError(f"there are {count} micro-batches, but the share has {listed(outside)}")
    return indices


def _require_replica(model: nn.Module) -> None:
    if not is_active():
        raise RuntimeError(
            "samebits.distributed.backward needs samebits on: call samebits.enable()"
        )
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, not a {type(model).__name__}")
    for name, module in model.named_modules():
        if isinstance(module, nn.parallel.DistributedDataParallel) or (
            isinstance(module, nn.SyncBatchNorm) and module.training
        ):
            subject = f"{type(module).__name__} {name}".rstrip()
            raise refusal(subject, "it reduces over the ranks by itself", "Use the plain module")
    for name, x in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(x):
            raise refusal(name, "it is not initialised yet", "Run the model once first")
        if type(x) not in (Tensor, nn.Parameter) or x.is_meta:
            problem = f"it is a {type(x).__name__} on {x.device.type}"
            raise refusal(name, problem, "Keep a whole, plain copy on every rank's CPU or GPU")
        if x.requires_grad and (x.layout is not torch.strided or x.dtype.to_real() not in FLOATS):
            raise refusal(
                name, f"it is {x.layout} {x.dtype}", "Use a dense tensor of a usual dtype"
            )


class _Step:
    """This rank's part in one global batch."""

    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        _require_replica(model)
        self.parameters = dict(model.named_parameters())  # a tied weight appears once
        self.trained = {name: x for name, x in self.parameters.items() if x.requires_grad}
        self.totals, self.buffers = Totals(self.trained, ranks), Buffers(model, ranks)
        self.used: set[str] = set()

    def run(
        self, loss: Callable[[Any], Tensor], micro_batches: Sequence[Any], share: list[int]
    ) -> dict[str, Any]:
        """Adds up a share's gradients, leaves the model as it was, and reports."""
        key, losses = next_key(name="samebits.distributed.backward"), []
        generator, grads = torch.get_rng_state(), [x.grad for x in self.trained.values()]
        try:
            for x in self.trained.values():
                x.grad = None
            for index in share:
                name = key.to_bytes(8, "little") + index.to_bytes(8, "little")
                torch.set_rng_state(internals.generator_state(name))
                losses.append(self._add(loss, micro_batches[index]))
        except BaseException:
            self.buffers.restore()
            raise
        finally:
            torch.set_rng_state(generator)
            for x, grad in zip(self.trained.values(), grads, strict=True):
                x.grad = grad
        layout = [(name, x.dtype, x.shape) for name, x in self.trained.items()]
        return {
            "count": len(micro_batches),
            "model": hashlib.sha256(repr((layout, self.buffers.describe())).encode()).hexdigest(),
            "key": key,
            "share": share,
            "losses": losses,
            "used": hex(sum(1 << i for i, name in enumerate(self.trained) if name in self.used)),
            "buffers": self.buffers.report(),
        }

    def _add(self, loss: Callable[[Any], Tensor], micro_batch: Any) -> float:
        writes = [internals.write_count(x) for x in self.parameters.values()]
        with torch.enable_grad():
            value = loss(micro_batch)
        if not (isinstance(value, Tensor) and value.numel() == 1 and value.is_floating_point()):
            raise TypeError("the loss must be a floating-point tensor with one element")
        own = set(map(id, self.trained.values()))
        for leaf in graph_leaves([value]):
            if isinstance(leaf, nn.Parameter) and id(leaf) not in own:
                subject = f"The gradient of a parameter of shape {list(leaf.shape)}"
                raise refusal(subject, "it is outside the model", "Pass an nn.ModuleList of both")
        if value.requires_grad:  # else it uses no parameter, or has run its backward pass
            value.backward()
        for (name, x), before in zip(self.parameters.items(), writes, strict=True):
            if internals.write_count(x) != before:
                raise refusal(name, "a micro-batch wrote to it", "Change it between steps")
        for name, x in self.trained.items():
            if x.grad is not None:
                if x.grad.layout is not torch.strided:
                    raise refusal(name, "its gradient is sparse", "Pass sparse=False")
                self.totals.add(name, x.grad)
                self.used.add(name)
                x.grad = None
        self.buffers.collect()
        return value.item()

    def finish(self, reports: list[dict[str, Any]], count: int, divisor: int) -> None:
        self.buffers.settle([report["buffers"] for report in reports], count)
        masks = {int(report["used"], 16) for report in reports}
        used = [name for i, name in enumerate(self.trained) if any(m >> i & 1 for m in masks)]
        for name, mean in self.totals.means(used, divisor).items():
            x = self.trained[name]
            x.grad = mean if x.grad is None else x.grad.detach().add_(mean)
