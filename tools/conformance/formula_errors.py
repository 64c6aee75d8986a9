"""Measures each formula's float32 error, and stock's, on the calls that the OpInfo samples make."""

import collections
import statistics

import torch
from checks import attempt, copied, evaluate, samples_of, widened
from tensors import error, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

import samebits
from samebits.dispatch.listing import listed_ops

# Vectors are free in sign and order, so only the values are compared.
_COMPARED_RESULT = {"_linalg_svd": 1, "_linalg_eigh": 0}
_NOT_COMPARABLE = {"linalg_eig", "linalg_eigvals", "_linalg_eigvals"}


class _Meter(TorchDispatchMode):
    """Sees the ops below autograd, those of backward passes included."""

    def __init__(self, labels, errors):
        super().__init__()
        self.labels, self.errors = labels, errors

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        inputs = args, kwargs or {}
        label = self.labels.get(op.name().removeprefix("aten::"))
        tensors = tensors_in(inputs)
        if label and all(x.layout == torch.strided and not x.is_complex() for x in tensors):
            self.measure(label, op, inputs)
        return op(*inputs[0], **inputs[1])

    def measure(self, label, op, inputs):
        def run(convert):
            args, kwargs = copied(inputs, convert)
            results = op(*args, **kwargs)
            return results[_COMPARED_RESULT[label]] if label in _COMPARED_RESULT else results

        ours = attempt(run, torch.clone)
        with samebits.stock():
            stock, exact = attempt(run, torch.clone), attempt(run, widened)
            for i, result in enumerate(zip(*map(tensors_in, (ours, stock, exact)), strict=False)):
                pair = error(result[0], result[2]), error(result[1], result[2])
                if None not in pair and result[0].dtype == torch.float32:
                    self.errors[label, i].append(pair)


def measure(operators, most):
    """For each formula's label, its median error and stock's, in epsilons of float32.

    An op with several results is represented by the one on which ours compares worst.
    """
    rows = [row for row in listed_ops() if row.kind == "formula" and not row.inputs]
    labels = {name: row.op for row in rows for name in row.overloads if row.op not in _NOT_COMPARABLE}
    below, above = collections.defaultdict(list), collections.defaultdict(list)
    for op in operators:
        label = labels.get(op.aten_name or op.name.rpartition(".")[2])
        for inputs in samples_of(op, torch.float32, most):
            with _Meter(labels, below):
                ours = attempt(evaluate, op, copied(inputs))
            if label and ours:  # a composite is taken apart before the meter sees it
                with samebits.stock():
                    stock = attempt(evaluate, op, copied(inputs))
                    exact = attempt(evaluate, op, copied(inputs, widened))
                    pair = [error(side[1], exact[1]) for side in (ours, stock) if side and exact]
                if len(pair) == 2 and None not in pair:
                    above[label, 0].append(pair)
    typical = {}
    for errors in (above, below):
        medians = [
            (label, *map(statistics.median, zip(*pairs, strict=True)))
            for (label, _), pairs in errors.items()
        ]
        typical |= {m[0]: m[1:] for m in sorted(medians, key=lambda m: m[1] - m[2])}
    return typical
