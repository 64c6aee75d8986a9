"""Recurrent cells, and layers of them over padded and packed sequences.

A layer repeats its cell's very steps, and its state has the input's dtype after each. So a
sequence gives the same bits whole, in pieces, or through the cell. Autograd differentiates them.

These steps are the definition. Where it can, `fused_steps` takes them natively, with the same bits.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.errors import UnsupportedOpError
from samebits.ops.define.declare import formula, require
from samebits.ops.define.derivatives import autocast_lower, without_autocast
from samebits.ops.nn.fused_steps import FusedSteps, can_fuse, needs_graph
from samebits.ops.random import samples
from samebits.primitives.dtypes import working_dtype

State = Sequence[Tensor]


@dataclasses.dataclass(frozen=True)
class _Weights:
    """One direction of one layer, in the working precision, its matrices transposed."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


class _Recurrent(NamedTuple):
    """The weights that a step uses. Only a GRU's hidden bias cannot join the input's."""

    hidden: Tensor
    bias: Tensor | None
    projection: Tensor | None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x.mm(weight) if bias is None else torch.addmm(bias, x, weight)


def _lstm_step(gates: Tensor, state: State, weights: _Recurrent) -> State:
    h, c = state
    i, f, g, o = torch.addmm(gates, h, weights.hidden).chunk(4, 1)
    c = torch.addcmul(i.sigmoid() * g.tanh(), f.sigmoid(), c)
    h = o.sigmoid() * c.tanh()
    return h if weights.projection is None else h.mm(weights.projection), c


def _gru_step(gates: Tensor, state: State, weights: _Recurrent) -> State:
    (h,) = state
    sizes = 2 * h.shape[1], h.shape[1]
    input_gates, input_new = gates.split(sizes, 1)
    hidden_gates, hidden_new = _linear(h, weights.hidden, weights.bias).split(sizes, 1)
    reset, update = (input_gates + hidden_gates).sigmoid().chunk(2, 1)
    new = torch.addcmul(input_new, reset, hidden_new).tanh()
    return (torch.addcmul(new, update, h - new),)


@dataclasses.dataclass(frozen=True)
class _Cell:
    name: str
    step: Callable[[Tensor, State, _Recurrent], State]
    gates: int
    definition: str

    def input_gates(self, x: Tensor, weights: _Weights) -> Tensor:
        """The part of every step that does not wait for the one before."""
        bias, hidden_bias = weights.input_bias, weights.hidden_bias
        if self.step is not _gru_step and hidden_bias is not None:
            bias = hidden_bias if bias is None else bias + hidden_bias
        return _linear(x.to(weights.input.dtype), weights.input, bias)

    def recurrent(self, weights: _Weights) -> _Recurrent:
        bias = weights.hidden_bias if self.step is _gru_step else None
        return _Recurrent(weights.hidden, bias, weights.projection)

    def run(
        self, x: Tensor, sizes: Sequence[int], start: State, weights: _Weights, reverse: bool
    ) -> tuple[Tensor, State]:
        """The outputs and the last state, for packed rows with `sizes` samples at each step."""
        require(start[-1].shape[1] * self.gates == weights.input.shape[1], "bad hidden size")
        gates = self.input_gates(x, weights)
        tensors: Any = *self.recurrent(weights), gates, *(*start, None)[:2]
        if can_fuse(tensors):
            y, *last = FusedSteps(self.name, sizes, reverse, self.single_steps)(*tensors)
        else:
            y, *last = self.single_steps(sizes, reverse, *tensors)
        return y, last

    def single_steps(
        self,
        sizes: Sequence[int],
        reverse: bool,
        hidden: Tensor,
        bias: Tensor | None,
        projection: Tensor | None,
        input_gates: Tensor,
        h: Tensor,
        c: Tensor | None,
    ) -> Sequence[Tensor]:
        weights, start = _Recurrent(hidden, bias, projection), [h] if c is None else [h, c]
        dtype, working, steps = h.dtype, hidden.dtype, input_gates.split(list(sizes))
        state: State = [s[:0] for s in start] if reverse else start
        outputs, finished = [], []
        for gates in reversed(steps) if reverse else steps:
            size, before = gates.shape[0], state[0].shape[0]
            if size > before:
                state = [
                    torch.cat([s, s0[before:size]]) for s, s0 in zip(state, start, strict=True)
                ]
            elif size < before:
                finished.append([s[size:] for s in state])
            # Always through a view, so that a step's contributions to the state's gradient meet
            # in one order whether or not other samples end here.
            state = self.step(gates, [s.narrow(0, 0, size).to(working) for s in state], weights)
            state = state if dtype is working else [s.to(dtype) for s in state]
            outputs.append(state[0])
        last = [torch.cat(parts) for parts in zip(state, *reversed(finished), strict=True)]
        return torch.cat(outputs[::-1] if reverse else outputs), *last


def _elman(activation: Callable[[Tensor], Tensor]) -> Callable[..., State]:
    return lambda gates, state, w: (activation(torch.addmm(gates, state[0], w.hidden)),)


_GATES = "a = addmm(linear(x, W_ih, b_ih + b_hh), h, W_hh.T)"
_CELLS = (
    _Cell("rnn_tanh", _elman(torch.tanh), 1, f"tanh(a), with {_GATES}."),
    _Cell("rnn_relu", _elman(torch.relu), 1, f"relu(a), with {_GATES}."),
    _Cell(
        "lstm",
        _lstm_step,
        4,
        "c = fma(sigmoid(f), c, sigmoid(i) * tanh(g)) and h = sigmoid(o) * tanh(c), where i, f, g "
        f"and o are the quarters of {_GATES}.",
    ),
    _Cell(
        "gru",
        _gru_step,
        3,
        "fma(z, h - n, n), with r = sigmoid(a_r + b_r), z = sigmoid(a_z + b_z) and "
        "n = tanh(fma(r, b_n, a_n)), where a = linear(x, W_ih, b_ih) and "
        "b = linear(h, W_hh, b_hh).",
    ),
)


def _prepared(x: Tensor, state: Any, parameters: Sequence[Any]) -> tuple[Tensor, State, list[Any]]:
    """The input and the state as autocast wants them, and the parameters widened and transposed."""
    state = [state] if isinstance(state, Tensor) else state
    x, *state = map(autocast_lower, (x, *state))
    parameters = list(map(autocast_lower, parameters))
    tensors = [t for t in (*state, *parameters) if t is not None]
    require(all(t.dtype is x.dtype for t in tensors), "expected tensors of one dtype")
    working = working_dtype(x.dtype)
    widened = [p if p is None else p.to(working) for p in parameters]
    # Two biases that are added get one gradient. Through views, both would keep its very memory.
    return x, state, [p.t() if p is not None and p.ndim > 1 else p for p in widened]


def _dropped(x: Tensor, sizes: Sequence[int], p: float) -> Tensor:
    """The rows of x go step by step, but `per_sample` needs the samples first."""
    if not samples.in_force():
        return torch.dropout(x, p, True)
    if sizes[0] != sizes[-1]:
        raise UnsupportedOpError(
            "samebits.per_sample cannot tell the samples of a packed sequence apart in a recurrent "
            "layer's dropout. Pad the sequences instead."
        )
    by_sample = x.unflatten(0, (len(sizes), sizes[0])).transpose(0, 1)
    return torch.dropout(by_sample, p, True).transpose(0, 1).flatten(0, 1)


def _layers(
    cell: _Cell,
    x: Tensor,
    sizes: Sequence[int],
    start: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    x, start, parameters = _prepared(x, start, parameters)
    directions = 1 + bidirectional
    is_projected = start[0].shape[-1] != start[-1].shape[-1]
    each = 2 + 2 * has_biases + is_projected
    require(sizes, "expected a sequence of at least one step")
    require(len(parameters) == layers * directions * each, "wrong number of parameters")
    require(all(s.shape[:-1] == (layers * directions, sizes[0]) for s in start), "bad state shape")
    states, last = list(zip(*(s.unbind() for s in start), strict=True)), []
    with without_autocast(x):
        for layer in range(layers):
            if layer and train and dropout:
                x = _dropped(x, sizes, dropout)
            outputs = []
            for i in range(layer * directions, (layer + 1) * directions):
                own = parameters[i * each : (i + 1) * each]
                projection = own.pop() if is_projected else None
                weights = dataclasses.replace(_Weights(*own), projection=projection)
                y, state = cell.run(x, sizes, states[i], weights, reverse=i % directions == 1)
                outputs.append(y)
                last.append(state)
            x = torch.cat(outputs, 1) if bidirectional else outputs[0]
        return x, *map(torch.stack, zip(*last, strict=True))


def _declare(cell: _Cell) -> None:
    def single(x: Tensor, state: Any, *parameters: Tensor | None) -> Any:
        x, state, widened = _prepared(x, state, parameters)
        weights = _Weights(*widened)
        width = weights.hidden.shape[0]
        require(all(s.shape == (*x.shape[:-1], width) for s in state), "bad state shape")
        require(x.ndim == 2, "expected a batch of vectors")
        require(weights.hidden.shape[1] == cell.gates * width, "bad hidden size")
        with without_autocast(x):
            tensors = x, *state, *widened
            if can_fuse(tensors) and not needs_graph(tensors):
                state = cell.run(x, [len(x)], state, weights, reverse=False)[1]
            else:
                wide = [s.to(weights.input.dtype) for s in state]
                state = cell.step(cell.input_gates(x, weights), wide, cell.recurrent(weights))
                state = [s.to(x.dtype) for s in state]
        return tuple(state) if cell.name == "lstm" else state[0]

    def padded(x: Tensor, *args: Any) -> Any:
        *options, batch_first = args
        require(x.ndim == 3, "expected a batch of sequences")
        x = x.transpose(0, 1) if batch_first else x
        steps, batch, _ = x.shape
        y, *state = _layers(cell, x.flatten(0, 1), [batch] * steps, *options)
        y = torch.ops.aten._unsafe_view.default(y, (steps, batch, y.shape[1]))
        return y.transpose(0, 1) if batch_first else y, *state

    def packed(x: Tensor, sizes: Tensor, *options: Any) -> Any:
        counts = sizes.tolist()
        require(counts == sorted(counts, reverse=True), "batch sizes must not grow")
        return _layers(cell, x, counts, *options)

    for overload, function in ("_cell", single), (".input", padded), (".data", packed):
        function.__doc__ = cell.definition
        formula(cell.name + overload, on="autograd")(function)


for _cell in _CELLS:
    _declare(_cell)
