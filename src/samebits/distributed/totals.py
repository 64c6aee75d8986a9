"""Exact sums of named tensors, over micro-batches and then over ranks."""

from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor

from samebits.primitives.accumulator import Accumulator
from samebits.primitives.backend import working_device
from samebits.primitives.bypass import bypass
from samebits.primitives.exchange import Exchange
from samebits.primitives.via_cpu.mirror import fetched

Run = tuple[int, int, int]  # an accumulator's number, a position in it, and a length


class Totals:
    """Tensors of one dtype lie end to end, in accumulators of one piece of the exchange each.

    All of those are where the first tensor's device keeps its working values.
    """

    def __init__(self, templates: Mapping[str, Tensor], exchange: Exchange) -> None:
        self._templates, self._exchange = templates, exchange
        self._pieces: list[tuple[Accumulator, torch.dtype]] = []
        self._runs: dict[str, list[Run]] = {}
        newest: dict[torch.dtype, int] = {}
        first = next((x.device for x in templates.values()), torch.device("cpu"))
        device = self._device = working_device(first)
        for name, x in templates.items():
            dtype, left = x.dtype.to_real(), x.numel() * (1 + x.is_complex())
            runs = self._runs[name] = []
            while left:
                number = newest.get(dtype)
                if number is None or self._pieces[number][0].length == exchange.piece_length:
                    number = newest[dtype] = len(self._pieces)
                    self._pieces.append((Accumulator(0, device), dtype))
                piece = self._pieces[number][0]
                length = min(left, exchange.piece_length - piece.length)
                runs.append((number, piece.length, length))
                piece.length += length
                left -= length

    def add(self, name: str, x: Tensor) -> None:
        with bypass():
            x = fetched(x.detach()) if self._device.type == "cpu" else x.detach().to(self._device)
            x = x.resolve_conj().resolve_neg()
            terms, start = _real(x).reshape(-1), 0
            for number, position, length in self._runs[name]:
                self._pieces[number][0].add(terms[start : start + length], position)
                start += length

    def means(self, names: Collection[str], count: int) -> dict[str, Tensor]:
        """Each sum over the count, laid out as its template. This uses the sums up."""
        with bypass():
            templates = {name: self._templates[name].detach() for name in names}
            means = {
                name: torch.empty_like(x, device=working_device(x.device))
                for name, x in templates.items()
            }
            vectors = {name: _vector_for(mean) for name, mean in means.items()}
            positions: list[list[tuple[int, Tensor]]] = [[] for _ in self._pieces]
            for name, vector in vectors.items():
                for (number, position, _), part in self._parts(name, vector):
                    positions[number].append((position, part))
            for (piece, dtype), parts in zip(self._pieces, positions, strict=True):
                if parts:
                    values = self._exchange.total(piece, count, dtype)
                    for position, part in parts:
                        part.copy_(values[position : position + len(part)])
                piece.planes.clear()
            for name, mean in means.items():
                if not mean.is_contiguous():
                    _real(mean).copy_(vectors.pop(name).view(_real(mean).shape))
            return {name: mean.to(templates[name].device) for name, mean in means.items()}

    def _parts(self, name: str, vector: Tensor) -> Iterator[tuple[Run, Tensor]]:
        runs = self._runs[name]
        return zip(runs, vector.split([length for *_, length in runs]), strict=True)


def _real(x: Tensor) -> Tensor:
    return torch.view_as_real(x) if x.is_complex() else x


def _vector_for(x: Tensor) -> Tensor:
    """Room for the elements in logical order: x's own memory, if they lie so in it."""
    x = _real(x)
    return x.view(-1) if x.is_contiguous() else x.new_empty(x.numel())
