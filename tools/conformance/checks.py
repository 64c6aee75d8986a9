"""What is checked for one operator and dtype."""

import dataclasses
import functools
import itertools
import math
import random
import re
import statistics
import traceback

import numpy as np
import torch
from accuracy import require_accurate, require_alike
from documented import Calls, allowance
from freedom import FOLLOW_LAYOUT, ILL_CONDITIONED, RANDOM, UNINITIALISED, canonical, excuses_for
from tensors import Mismatch, dense, error, mapped, require_same, strided, tensors_in

import samebits

LARGE = 10_000  # elements: samples with more take most of the time, so fewer are run
LAYERS = r"nn\.functional\.|_?native_|(log_)?softmax|matmul"


@dataclasses.dataclass
class Outcome:
    status: str  # ok, refused, wrong or unstable
    detail: str = ""
    fingerprint: str = ""
    error: float | None = None  # typical, against float64, in epsilons of the dtype
    stock_error: float | None = None

    def __str__(self):
        errors = (
            "" if self.error is None else f"error {self.error:.2f}, stock {self.stock_error:.2f}"
        )
        return f"{self.status} {self.detail}{errors}"


def seed(number=0):
    torch.default_generator.manual_seed(number)
    random.seed(0)
    np.random.seed(0)


def samples_of(op, dtype, most):
    """Evenly spread samples. samebits makes them, so that they are the same on every machine."""
    with samebits.enabled(on_unsupported="warn"):
        seed()
        samples = list(op.sample_inputs_func(op, "cpu", dtype, differentiable(op, dtype)))
    chosen = [(s.input, s.args, s.kwargs) for s in samples[:: math.ceil(len(samples) / most) or 1]]
    large = [
        i for i, inputs in enumerate(chosen) if sum(map(torch.numel, tensors_in(inputs))) > LARGE
    ]
    return [inputs for i, inputs in enumerate(chosen) if i not in large[most // 6 + 1 :]]


def differentiable(op, dtype):
    return op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")


def call(function, inputs, **extra):
    first, args, kwargs = inputs
    seed(42)  # as in the OpInfo wrappers of samplers, which their in-place variants lack
    return function(first, *args, **kwargs, **extra)


def copied(inputs, convert=lambda x: x.clone()):
    return mapped(lambda x: convert(x.detach()).requires_grad_(x.requires_grad), inputs)


def weights_for(results):
    patterns = ((np.arange(r.numel()) * 5 % 8 - 3) / 4 for r in results)
    return [
        torch.tensor(p, dtype=r.dtype, device=r.device).view(r.shape)
        for p, r in zip(patterns, results, strict=True)
    ]


def gradients(results, inputs):
    """The gradient of a fixed weighted sum of the results, for each input that has one."""
    results = [r for r in tensors_in(results) if r.requires_grad and r.layout == torch.strided]
    leaves = [x for x in tensors_in(inputs) if x.requires_grad]
    if not (results and leaves):
        return []
    found = torch.autograd.grad(results, leaves, weights_for(results), allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for g, x in zip(found, leaves, strict=True)]


def evaluate(op, inputs, differentiate=True):
    """The results, what is left of them once arbitrary choices are removed, and its gradients."""
    results = call(op.op, inputs)
    comparable = canonical(op.full_name, results, inputs)
    return results, comparable, gradients(comparable, inputs) if differentiate else []


def in_precision(real, function, inputs):
    """Calls `function(inputs)` with every float, and the default dtype, made as wide as `real`."""

    def like(x):
        if not isinstance(x, torch.dtype):
            return x
        return real.to_complex() if x.is_complex else real if x.is_floating_point else x

    *rest, args, kwargs = copied(inputs, lambda x: x.to(like(x.dtype), copy=True))
    torch.set_default_dtype(real)
    try:
        return function((*rest, [*map(like, args)], {k: like(x) for k, x in kwargs.items()}))
    finally:
        torch.set_default_dtype(torch.float32)


def with_float32_scalars(inputs):
    """The contract rounds scalars to float32, which the reference in float64 would not."""

    def rounded(x):
        kind = {float: np.float32, complex: np.complex64}.get(type(x))
        return kind(x).item() if kind else x

    first, args, kwargs = inputs
    return rounded(first), tuple(map(rounded, args)), {k: rounded(x) for k, x in kwargs.items()}


def allowances(op, inputs):
    """For the results and for their gradients."""
    with Calls() as calls:
        comparable = evaluate(op, inputs, differentiate=False)[1]
        forward = allowance(calls.found)
        gradients(comparable, inputs)
    return forward, allowance(calls.found)._replace(is_rounded_once=False)


def attempt(function, *args):
    """The result, or None if it raises: stock does not support everything that OpInfo claims."""
    try:
        return function(*args)
    except Exception:
        return None


def check_against_stock(op, dtype, inputs, ours, errors):
    with samebits.stock():
        stock = attempt(evaluate, op, copied(inputs))
    if stock is None:
        return
    require_alike(ours[0], stock[0], "result")
    if op.full_name in RANDOM:
        return
    allowed = allowances(op, copied(inputs))
    real = torch.float32 if dtype.to_real() == torch.float64 else torch.float64
    with samebits.stock():
        other = attempt(in_precision, real, functools.partial(evaluate, op), inputs) or [None] * 3
        for part, label in ((1, "result"), (2, "gradient")):
            excuses = excuses_for(op.full_name, dtype, label, inputs)
            sides = ours[part], stock[part], other[part]
            has_ceiling = (op.full_name, dtype, label) not in ILL_CONDITIONED
            require_accurate(*sides, allowed[part - 1], label, excuses, has_ceiling)
        pair = error(ours[1], other[1]), error(stock[1], other[1])
    if None not in pair and real == torch.float64:
        errors.append(pair)


def check_spellings(op, inputs, ours):
    if not re.search("as_strided|resize", op.name) and op.full_name not in FOLLOW_LAYOUT:
        with samebits.stock():
            spread = copied(inputs, strided)
            works = attempt(evaluate, op, copied(inputs, strided)) is not None
        if works:
            again = evaluate(op, spread)
            require_same((again[0], again[2]), (ours[0], ours[2]), "strided inputs")

    results = mapped(torch.Tensor.detach, ours[0])
    plain = functools.partial(mapped, lambda x: x.detach().clone())
    require_same(call(op.op, plain(inputs)), results, "no gradients wanted")

    def in_a_batch():
        first, args, kwargs = plain(inputs)
        batch = torch.stack([first, first])
        seed()
        both = torch.func.vmap(lambda x: op.op(x, *args, **kwargs))(batch)
        return mapped(lambda x: x[1], both)

    def into_out():
        out = mapped(lambda r: torch.zeros_like(r), results)
        call(op.op, plain(inputs), out=out)
        return out

    def in_place():
        own = plain(inputs)
        call(op.inplace_variant, own)
        return own[0]

    first = inputs[0]
    fits = all(isinstance(x, torch.Tensor) for x in (first, results))
    fits = fits and (first.shape, first.dtype) == (results.shape, results.dtype)
    for form, wanted in (
        (into_out, op.supports_out),
        (in_place, op.inplace_variant and fits),
        (in_a_batch, op.full_name not in RANDOM and "as_strided" not in op.name),
    ):
        with samebits.stock():
            works = wanted and attempt(form) is not None
        if works:
            require_same(form(), results, form.__name__)


def check_per_sample_gradients(op, inputs, ours):
    """vmap(grad(f)) over the first input gives the gradients of one sample at a time."""
    if not re.match(LAYERS, op.full_name) or op.full_name in RANDOM:
        return
    first, results = inputs[0], tensors_in(ours[0])
    if not (ours[2] and isinstance(first, torch.Tensor) and results[0].requires_grad):
        return
    leaves = [x.detach() for x in tensors_in(inputs) if x.requires_grad]
    weights = weights_for(results[:1])

    def pull_back(x):
        def function(*variables):
            left = iter(variables)
            own = mapped(lambda t: next(left) if t.requires_grad else t.clone(), inputs)
            own = own if first.requires_grad else (x, *own[1:])
            return tensors_in(op.op(own[0], *own[1], **own[2]))[:1]

        variables = [x, *leaves[1:]] if first.requires_grad else leaves
        return torch.func.vjp(function, *variables)[1](weights)

    def in_a_batch():
        both = torch.func.vmap(pull_back)(torch.stack([first.detach()] * 2))
        return mapped(lambda x: x[1], both)

    with samebits.stock():
        works = attempt(in_a_batch) is not None
    if works:
        own = copied(inputs)
        alone = gradients(tensors_in(call(op.op, own))[:1], own)
        require_same(in_a_batch(), alone, "per-sample gradients")


def check_bad_inputs(op):
    with samebits.stock():
        cases = attempt(lambda: list(op.error_inputs_func(op, "cpu"))) or []
    for case in cases:
        sample = case.sample_input
        inputs = sample.input, sample.args, sample.kwargs
        try:
            with samebits.stock():
                call(op.op, inputs)
            continue
        except Exception as raised:
            expected = raised
        try:
            call(op.op, inputs)
        except Exception as raised:
            if type(raised) is not type(expected):
                raise Mismatch(f"bad input raised {raised!r}, not {expected!r}") from raised
        else:
            raise Mismatch(f"bad input raised nothing, not {expected!r}")


def evaluate_or_skip(op, inputs):
    try:
        return evaluate(op, copied(inputs))
    except Exception:
        with samebits.stock():
            if attempt(evaluate, op, copied(inputs)) is None:
                return None
        raise


def check_operator(op, dtype, most, bits_only, verbose):
    """samebits is on throughout: switching it for each operator would take most of the time."""
    errors, inputs = [], None
    try:
        samples = samples_of(op, dtype, most)
        if dtype.to_real() != torch.float64:
            samples = list(map(with_float32_scalars, samples))
        evaluated = []
        for inputs in samples:
            ours = evaluate_or_skip(op, inputs)
            if ours is not None:
                evaluated.append((inputs, ours))
                if not bits_only and op.full_name not in UNINITIALISED:
                    check_spellings(op, inputs, ours)
                    check_per_sample_gradients(op, inputs, ours)
        kept = [] if op.full_name in UNINITIALISED else [(o[0], o[2]) for _, o in evaluated]
        fingerprint = samebits.fingerprint([dense(x) for x in tensors_in(kept)])
        if not bits_only:
            for inputs, ours in evaluated:
                check_against_stock(op, dtype, inputs, ours, errors)
            inputs = None
            if dtype == torch.float32 and op.error_inputs_func:
                check_bad_inputs(op)
    except samebits.UnsupportedOpError as refusal:
        return Outcome("refused", str(refusal).partition(" Run it")[0])
    except Exception as failure:
        if verbose:
            traceback.print_exc()
        shown = mapped(lambda x: f"{x.dtype}{list(x.shape)}".removeprefix("torch."), inputs)
        return Outcome(
            "wrong", f"{type(failure).__name__}: {failure}"[:400] + f" for {shown}"[:300]
        )
    typical = [statistics.fmean(column) for column in zip(*errors, strict=True)]
    return Outcome("ok", "", fingerprint, *itertools.islice(typical, 2))
