"""Gives a computation that autograd cannot see into derivatives of every order and mode.

Its value and its gradient have code of their own. All other derivatives are those of a plain
formula of differentiable ops for the same function, so asking for them changes no first gradient.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

Tensors = Sequence[Any]  # tensors, or None for an optional one
Function = Callable[[Tensors], Tensors]


@dataclasses.dataclass(frozen=True)
class Rule:
    """`gradient` takes the inputs, the outputs' gradients and the wanted inputs' positions."""

    plain: Function
    value: Function | None = None
    gradient: Callable[[Tensors, Tensors, Sequence[int]], Tensors] | None = None
    batched: Function | None = None
    """For vmap, in place of a loop. Each input has a first dimension more, of size 1 if shared."""

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return _Apply.apply(self, *tensors)


def _grad(outputs: Tensors, inputs: Tensors, grads: Tensors) -> Tensors:
    pairs = [(y, g) for y, g in zip(outputs, grads, strict=True) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in inputs]
    outputs, grads = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, grads, create_graph=True, materialize_grads=True)


def _variables(tensors: Tensors, positions: Sequence[int]) -> tuple[Tensors, Tensors]:
    """The tensors with a variable of its own at each position, and those variables."""
    tensors = list(tensors)
    for i in positions:
        x = tensors[i]
        tensors[i] = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
    return tensors, [tensors[i] for i in positions]


def _pullback(rule: Rule, count: int, positions: Sequence[int]) -> Rule:
    """From the inputs and the outputs' gradients to the gradients at `positions`."""

    def plain(tensors: Tensors) -> Tensors:
        inputs, variables = _variables(tensors[:count], positions)
        return _grad(rule.plain(inputs), variables, tensors[count:])

    gradient = rule.gradient
    return Rule(plain, gradient and (lambda x: gradient(x[:count], x[count:], positions)))


def _pushforward(rule: Rule, count: int, positions: Sequence[int]) -> Rule:
    """From the inputs and the tangents at `positions` to the outputs' tangents."""

    def plain(tensors: Tensors) -> Tensors:
        inputs, variables = _variables(tensors[:count], positions)
        outputs = rule.plain(inputs)
        # A pullback is linear in the outputs' gradients, and its transpose is the pushforward.
        grads = [torch.zeros_like(y, requires_grad=True) for y in outputs]
        return _grad(_grad(outputs, variables, grads), grads, tensors[count:])

    return Rule(plain)


def is_differentiated(x: Tensor) -> bool:
    recorded = x.requires_grad and torch.is_grad_enabled()
    return recorded or forward_ad.unpack_dual(x).tangent is not None


def without_autocast(x: Tensor) -> contextlib.AbstractContextManager[Any]:
    device = x.device.type
    return torch.autocast(device, enabled=False) if is_autocast(x) else contextlib.nullcontext()


def is_autocast(x: Tensor) -> bool:
    device = x.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def autocast_lower(x: Any) -> Any:
    """An operand as autocast hands it to a matrix product."""
    if x is None or not x.is_floating_point() or x.dtype is torch.float64 or not is_autocast(x):
        return x
    return x.to(torch.get_autocast_dtype(x.device.type))


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(rule: Rule, *tensors: Any) -> tuple[Tensor, ...]:
        if rule.value:
            return tuple(rule.value(tensors))
        # The graph made here is used up here, so a checkpoint around it must not pack its tensors.
        unpacked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x)
        with torch.enable_grad(), without_autocast(tensors[0]), contextlib.ExitStack() as stack:
            with contextlib.suppress(RuntimeError):  # torch.func forbids hooks, so none is set
                stack.enter_context(unpacked)
            outputs = rule.plain([x if x is None else _constant(x) for x in tensors])
        return tuple(map(_constant, outputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.rule, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        inputs = ctx.saved_tensors
        positions = [i for i, wanted in enumerate(ctx.needs_input_grad[1:]) if wanted]
        results = _pullback(ctx.rule, len(inputs), positions)(*inputs, *grads)
        by_position = dict(zip(positions, results, strict=True))
        return None, *map(by_position.get, range(len(inputs)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        inputs = ctx.saved_tensors
        positions = [i for i, t in enumerate(tangents) if t is not None and t.is_floating_point()]
        return _pushforward(ctx.rule, len(inputs), positions)(
            *inputs, *(tangents[i] for i in positions)
        )

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], rule: Rule, *tensors: Any) -> Any:
        pairs = list(zip(tensors, dims[1:], strict=True))
        if rule.batched:
            batches = [
                x if x is None else x[None] if dim is None else x.movedim(dim, 0)
                for x, dim in pairs
            ]
            outputs = tuple(rule.batched(batches))
            return outputs, (0,) * len(outputs)
        samples = [
            rule(*(x if dim is None else x.select(dim, i) for x, dim in pairs))
            for i in range(info.batch_size)
        ]
        outputs = tuple(map(torch.stack, zip(*samples, strict=True)))
        return outputs, (0,) * len(outputs)


def _constant(x: Tensor) -> Tensor:
    return x.detach() if x.requires_grad else x
