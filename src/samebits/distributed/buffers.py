"""Makes a model's buffers independent of who computes which micro-batch, or refuses them.

Every micro-batch starts from the buffers as they were before the step. Afterwards the running
statistics of batch and instance normalisation are the mean of what the micro-batches left. Any
other buffer may change only if all micro-batches that change it leave the same bits.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from samebits.dispatch.internals import tracks_statistics
from samebits.distributed.ranks import Ranks
from samebits.distributed.totals import Totals
from samebits.errors import UnsupportedOpError
from samebits.evidence.fingerprint import fingerprint
from samebits.primitives.backend import working_device
from samebits.primitives.bypass import bypass

Slots = dict[str, tuple[nn.Module, str, Tensor]]


def refusal(name: str, problem: str, way_out: str) -> UnsupportedOpError:
    return UnsupportedOpError(
        f"{name} would not be the same for every number of processes: {problem}. {way_out}."
    )


def _slots(model: nn.Module) -> Slots:
    return {
        f"{prefix}.{name}".lstrip("."): (module, name, x)
        for prefix, module in model.named_modules()
        for name, x in module.named_buffers(recurse=False, remove_duplicate=False)
    }


def _bytes(x: Tensor) -> Tensor:
    x = x.detach().to(working_device(x.device)).resolve_conj().resolve_neg().contiguous()
    return x.as_strided((x.numel(),), (1,)).view(torch.uint8)


def _is_same(x: Tensor, y: Tensor) -> bool:
    if x.layout is not torch.strided:
        return fingerprint(x) == fingerprint(y)
    return torch.equal(_bytes(x), _bytes(y))


class Buffers:
    def __init__(self, model: nn.Module, ranks: Ranks) -> None:
        self._model, self._ranks, self._slots = model, ranks, _slots(model)
        with bypass():
            self._before = {name: x.detach().clone() for name, (_, _, x) in self._slots.items()}
        self._statistics = {
            name: x
            for name, (module, own_name, x) in self._slots.items()
            if tracks_statistics(module) and own_name in ("running_mean", "running_var")
        }
        self._totals = Totals(self._statistics, ranks)
        self._changed: dict[str, Tensor] = {}

    def describe(self) -> dict[str, Any]:
        return {
            name: (x.dtype, tuple(x.shape), name in self._statistics)
            for name, x in self._before.items()
        }

    def collect(self) -> None:
        """Notes what a micro-batch did to the buffers, and undoes it."""
        now = {name: x for name, (_, _, x) in _slots(self._model).items()}
        with bypass():
            for name in now | self._before:
                x, before = now.get(name), self._before.get(name)
                if (
                    x is None
                    or before is None
                    or (x.shape, x.dtype) != (before.shape, before.dtype)
                ):
                    problem = "a micro-batch made, removed or resized it"
                    raise refusal(f"The buffer {name}", problem, "Give it its final size first")
                if name in self._statistics:
                    self._totals.add(name, x)
                elif not _is_same(x, before):
                    if name not in self._changed:
                        self._changed[name] = x.detach().clone()
                    if x.is_sparse or fingerprint(x) != fingerprint(self._changed[name]):
                        raise _unequal(name)
        rebound = [name for name, x in now.items() if x is not self._slots[name][2]]
        self._restore(*self._statistics, *self._changed, *rebound)

    def restore(self) -> None:
        self._restore(*self._slots)

    def _restore(self, *names: str) -> None:
        for name in names:
            module, own_name, x = self._slots[name]
            with bypass():
                if x.shape != self._before[name].shape or getattr(module, own_name, None) is None:
                    continue  # refused, and left as the model made it
                if not _is_same(x, self._before[name]):
                    x.detach().copy_(self._before[name])
            if getattr(module, own_name) is not x and getattr(module, own_name).shape == x.shape:
                setattr(module, own_name, x)

    def report(self) -> dict[str, str]:
        return {name: fingerprint(x) for name, x in self._changed.items()}

    def settle(self, reports: Sequence[dict[str, str]], count: int) -> None:
        """Gives the buffers their values after the step, on every rank."""
        sources: dict[int, list[str]] = {}
        for name in self._slots:
            changers = [rank for rank, report in enumerate(reports) if name in report]
            if len({reports[rank][name] for rank in changers}) > 1:
                raise _unequal(name)
            if changers:
                sources.setdefault(changers[0], []).append(name)
        values = self._totals.means(self._statistics, count)
        with bypass():
            for source, names in sources.items():
                parts = [_bytes(self._changed.get(n, self._before[n])).cpu() for n in names]
                self._ranks.broadcast(data := torch.cat(parts), source)
                for name, part in zip(names, data.split([len(x) for x in parts]), strict=True):
                    like = self._before[name]
                    values[name] = part.clone().view(like.dtype).view(like.shape)
            for name, value in values.items():
                x = self._slots[name][2].detach()
                x.copy_(value.to(x.device))


def _unequal(name: str) -> UnsupportedOpError:
    problem = "micro-batches leave different values in it"
    return refusal(f"The buffer {name}", problem, "Update it between steps, alike on all ranks")
