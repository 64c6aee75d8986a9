"""Measures each formula's float32 error, and stock's, on the calls that the OpInfo samples make."""

import collections
import statistics

import torch
from checks import LARGE, attempt, copied, evaluate, in_precision, samples_of
from documented import kind_of, row_of
from freedom import RANDOM
from tensors import error, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

import samebits

# Vectors are free in sign and order, so only the values are compared.
_COMPARED_RESULT = {"_linalg_svd": 1, "_linalg_eigh": 0}
_COMPARED_ABOVE = {"linalg_eig", "linalg_eigvals", "_linalg_eigvals"}
_ENOUGH = 40  # calls of one formula
_MEASURED = torch.float32, torch.complex64

# Where an OpInfo operator is not named after the formula that it calls.
_FORMULAS = {
    "nn.functional.batch_norm": ["_batch_norm_impl_index"],
    "nn.functional.cross_entropy": ["cross_entropy_loss"],
    "nn.functional.rms_norm": ["_fused_rms_norm"],
    "nn.functional.grid_sample": ["grid_sampler"],
    "nn.functional.scaled_dot_product_attention": ["_scaled_dot_product_attention_math"],
    "linalg.eigvals": ["linalg_eigvals", "_linalg_eigvals"],
}


class _Meter(TorchDispatchMode):
    """Sees the ops below autograd, those of backward passes included."""

    def __init__(self):
        super().__init__()
        self.errors = collections.defaultdict(list)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, inputs = op.name().removeprefix("aten::"), (args, kwargs or {})

        def run(inputs):
            results = op(*inputs[0], **inputs[1])
            return results[_COMPARED_RESULT[name]] if name in _COMPARED_RESULT else results

        if name not in _COMPARED_ABOVE:
            self.measure([name], run, inputs, rank=0)
        return op(*inputs[0], **inputs[1])

    def wants(self, row, kind, rank):
        if rank and (row.label, (0, row.inputs != kind), 0) in self.errors:
            return False
        return len(self.errors.get((row.label, (rank, row.inputs != kind), 0), ())) < _ENOUGH

    def measure(self, names, run, inputs, rank):
        """Of the measurements of one formula, only those of the lowest rank count."""
        kind = kind_of(inputs)
        rows = [row_of(name, kind) for name in names]
        rows = [row for row in rows if row and row.kind == "formula"]
        rows = [row for row in rows if self.wants(row, kind, rank)]
        if not rows:
            return
        ours = attempt(lambda: run(copied(inputs)))
        with samebits.stock():
            stock = attempt(lambda: run(copied(inputs)))
            exact = attempt(in_precision, torch.float64, run, inputs)
            for i, result in enumerate(zip(*map(tensors_in, (ours, stock, exact)), strict=False)):
                pair = error(result[0], result[2]), error(result[1], result[2])
                if None not in pair and result[0].dtype in _MEASURED:
                    for row in rows:
                        self.errors[row.label, (rank, row.inputs != kind), i].append(pair)


def _measure_operator(meter, op, dtype, most):
    own = (op.aten_name or op.name).rpartition(".")[2]
    for inputs in samples_of(op, dtype, most):
        if sum(map(torch.numel, tensors_in(inputs))) > 10 * LARGE:
            continue
        with meter:
            attempt(evaluate, op, copied(inputs))
        if op.full_name not in RANDOM:  # a composite is taken apart before the meter sees it
            names = [own, *_FORMULAS.get(op.name, ())]
            meter.measure(names, lambda inputs: evaluate(op, inputs, False)[1], inputs, rank=1)


def measure(operators, most):
    """For each formula's label: its median error and stock's, in epsilons, and the count of calls.

    An op with several results is represented by the one on which ours compares worst.
    """
    meter = _Meter()
    for op in operators:
        for dtype in _MEASURED:
            if op.supports_dtype(dtype, "cpu"):
                _measure_operator(meter, op, dtype, most)
    found = collections.defaultdict(list)
    for (label, rank, _), pairs in meter.errors.items():
        ours, stock = map(statistics.median, zip(*pairs, strict=True))
        found[label].append((rank, stock - ours, ours, stock, len(pairs)))
    return {label: min(measurements)[2:] for label, measurements in found.items()}
