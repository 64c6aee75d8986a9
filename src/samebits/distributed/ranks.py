"""How ranks tell each other their results and their failures."""

import collections
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from samebits.dispatch.overrides.collectives import carried_by, require_one_contract
from samebits.errors import UnsupportedOpError
from samebits.primitives.bypass import bypass
from samebits.primitives.exchange import Exchange

_MOST_NAMED = 8
_KNOWN_TO = "_samebits_known_to"
_KINDS = (UnsupportedOpError, FileNotFoundError, ValueError, TypeError, RuntimeError)


def _gpus_in(subject: Any) -> Iterator[torch.device]:
    if isinstance(subject, torch.Tensor) and not subject.is_cpu:
        yield subject.device
    elif isinstance(subject, torch.nn.Module):
        yield from _gpus_in([*subject.parameters(), *subject.buffers()])
    elif isinstance(subject, torch.optim.Optimizer):
        yield from _gpus_in(subject.param_groups)
    elif isinstance(subject, (Mapping, list, tuple)):
        for item in subject.values() if isinstance(subject, Mapping) else subject:
            yield from _gpus_in(item)


class Ranks(Exchange):
    def __init__(self, group: dist.ProcessGroup | None, subject: Any) -> None:
        """`subject` is what the ranks will talk about, whose tensors tell this one's device."""
        if group is None and dist.is_available() and dist.is_initialized():
            group = dist.group.WORLD
        if group is not None and not isinstance(group, dist.ProcessGroup):
            raise ValueError(f"expected a process group that this rank is in, not {group!r}")
        carried = () if group is None else carried_by(group)
        device = None if "cpu" in carried or group is None else next(_gpus_in(subject), None)
        super().__init__(group, carried=carried, device=device)

    def reports(self, work: Callable[[], Any]) -> list[Any]:
        """What the work gives on each rank, as JSON carries it. If it fails on one, all raise.

        Calls may nest. A rank that fails outside an inner call answers the others' next one.
        """
        if self.size == 1:
            return [json.loads(json.dumps(work()))]
        try:
            message = {"result": work()}
        except Exception as error:
            if not self._is_known(error):
                kind = next((i for i, kind in enumerate(_KINDS) if isinstance(error, kind)), -1)
                self._messages({"kind": kind, "error": f"{type(error).__name__}: {error}"})
                self._known(error)
            raise
        messages = self._messages(message)
        for rank, message in enumerate(messages):
            if "error" in message:
                text = f"rank {rank} failed with {message['error']}"
                raise self._known(_KINDS[message["kind"]](text))
        return [message["result"] for message in messages]

    def _known(self, error: Exception) -> Exception:
        """Marks an error of which all ranks know. The one that failed listens for no more."""
        vars(error)[_KNOWN_TO] = self._name
        return error

    def _is_known(self, error: Exception) -> bool:
        return vars(error).get(_KNOWN_TO) == self._name

    @property
    def _name(self) -> str:
        return "" if self._group is None else self._group.group_name

    def _messages(self, message: Any) -> list[Any]:
        text = bytearray(json.dumps(message).encode())
        with bypass():
            require_one_contract(self)
            (lengths,) = self.gather_numbers(len(text))
            texts = self.gather(torch.frombuffer(text, dtype=torch.uint8), lengths).split(lengths)
            return [json.loads(text.numpy().tobytes()) for text in texts]

    def broadcast(self, data: torch.Tensor, source: int) -> None:
        if self._group is not None:
            sent = self._sendable(data)
            dist.broadcast(sent, dist.get_global_rank(self._group, source), self._group)
            data.copy_(sent)


def listed(items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)


def named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {listed(ranks)}"


def majority(values: Sequence[Any]) -> tuple[list[int], list[int]]:
    """The ranks with the commonest value, which in a tie is the lowest rank's, and the others."""
    ((common, _),) = collections.Counter(values).most_common(1)
    ranks = range(len(values))
    return [r for r in ranks if values[r] == common], [r for r in ranks if values[r] != common]
