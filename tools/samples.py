"""Compares two builds of PyTorch, with samebits on, on the samples of PyTorch's own tests.

tools/samples.py save SAMPLES           stores this PyTorch's samples of operators and modules
tools/samples.py run SAMPLES RESULTS    computes their values and derivatives
tools/samples.py compare RESULTS OTHER  names what differs in bits, or in the order of additions
"""

import collections
import contextlib
import functools
import io
import itertools
import json
import pickle
import sys
import warnings
from pathlib import Path

# How many of an operator's first 120. Every fourth is also differentiated twice.
COUNTS = {"float32": 12, "complex64": 2, "bfloat16": 2, "float64": 2}
UNINITIALISED = ("empty", "new_empty", "resize")
# PyTorch has changed their derivatives between 2.9 and 2.14, as docs/checks.md says.
CHANGED = """combinations corrcoef cov fmax fmin linalg.det log10 max.binary maximum min.binary
    minimum nn.MarginRankingLoss special.log_ndtr trace"""


def databases():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    ops = {op.full_name: op for op in op_db if not op.name.startswith(UNINITIALISED)}
    return ops, {info.name: info for info in module_db}


def save(path):
    import torch

    stored = {}

    def store(name, samples, count, parts):
        first = []
        with contextlib.suppress(Exception):
            first.extend(itertools.islice(samples(), 120))
        for i, sample in enumerate(first[:: max(1, len(first) // count)]):
            with contextlib.suppress(AttributeError, TypeError, pickle.PicklingError, RuntimeError):
                torch.save(parts(sample), buffer := io.BytesIO())
                stored[(*name, i)] = buffer.getvalue()

    def of_module(sample):
        return [(x.args, x.kwargs) for x in (sample.forward_input, sample.constructor_input)]

    ops, modules = databases()
    for (name, op), (dtype, count) in itertools.product(ops.items(), COUNTS.items()):
        if (kind := getattr(torch, dtype)) in op.supported_dtypes("cpu"):
            grad = op.supports_autograd and kind in op.supported_backward_dtypes("cpu")
            samples = functools.partial(op.sample_inputs, "cpu", kind, requires_grad=grad)
            store((name, dtype), samples, count, lambda s: [((s.input, *s.args), s.kwargs)])
    for name, info in modules.items():
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
        samples = functools.partial(info.module_inputs_func, info, **options)
        store((name, "float32"), samples, 4, of_module)
    path.write_bytes(pickle.dumps(stored))


def graph(outputs):
    """Its form, and the order of the contributions wherever that could change a sum."""
    places, into = {}, collections.defaultdict(list)

    def visit(node):
        if node is not None and node not in places:
            places[node] = len(places)
            for earlier, _ in node.next_functions:
                visit(earlier)

    for y in outputs:
        visit(y.grad_fn)
    for node in sorted(places, key=lambda node: -node._sequence_nr()):
        for earlier, slot in node.next_functions:
            if earlier is not None:
                # Any two inputs may be one tensor, and have other uses.
                inner = (places[earlier], slot) if earlier.next_functions else ()
                into[inner].append(places[node])
    form = [(n.name(), [places.get(m) for m, _ in n.next_functions]) for n in places]
    return form, [[*sorted(c[:2]), *c[2:]] if inner else c for inner, c in sorted(into.items())]


def run(samples, results):
    import torch
    from torch.autograd import forward_ad
    from torch.utils._pytree import tree_leaves, tree_map_only

    import samebits

    def tensors(values):
        return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]

    def variables(values):
        return [x for x in tensors(values) if x.requires_grad]

    def gradients(ys, inputs, **options):
        grads = [torch.randn(y.shape, dtype=y.dtype, requires_grad=True) for y in variables(ys)]
        return torch.autograd.grad(variables(ys), inputs, grads, allow_unused=True, **options)

    def plain(function, inputs):
        return function(*inputs[0], **inputs[1])

    def of_all_inputs(function, inputs):
        for x in tensors(inputs):
            x.requires_grad_(x.is_floating_point() or x.is_complex())
        return plain(function, inputs)

    def backward(function, inputs):
        return gradients(plain(function, inputs), variables(inputs), create_graph=True)

    def forward(function, inputs):
        def dual(x):
            return forward_ad.make_dual(x, x.detach() + 0.3) if x.requires_grad else x

        with forward_ad.dual_level():
            ys = tensors(plain(function, tree_map_only(torch.Tensor, dual, inputs)))
            return [forward_ad.unpack_dual(y).tangent for y in ys]

    def outcome(name, way, stored):
        inputs, *options = torch.load(io.BytesIO(stored), weights_only=False)
        torch.manual_seed(0)
        function = plain(modules[name].module_cls, *options) if options else ops[name]
        ys = tensors(way(function, inputs))
        form, order = graph(variables(ys))
        if variables(ys) and variables(inputs):
            ys += tensors(gradients(ys, variables(inputs)))
        return samebits.fingerprint([y.detach().to_dense() for y in ys]), form, order

    found, (ops, modules) = {}, databases()
    samebits.enable()
    for (name, dtype, i), stored in pickle.loads(samples.read_bytes()).items():
        for way in (plain, of_all_inputs, backward, forward)[: 2 if i % 4 else 4]:
            # This version may lack the op, an argument or the derivative.
            with contextlib.suppress(Exception):
                found[f"{name} {dtype} {way.__name__} {i}"] = outcome(name, way, stored)
    results.write_text(json.dumps(found))


def compare(*paths):
    own, other = (json.loads(path.read_text()) for path in paths)
    known = set(CHANGED.split())
    common, differing = own.keys() & other.keys(), collections.defaultdict(set)
    for key in common:
        (bits, form, order), (name, dtype, way, _) = own[key], key.split()
        if bits != other[key][0] or (form == other[key][1] and order != other[key][2]):
            differing[name].add(f"{dtype} {way}" + " (order)" * (bits == other[key][0]))
    print(f"{len(common)} of {len(own)} computations ran in both; {len(differing)} ops differ")
    for name, cases in sorted(differing.items()):
        print(f"{name}{', as known' * (name in known)}: {', '.join(sorted(cases))}")
    return len(common) < 0.9 * len(own) or bool(differing.keys() - known)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) < 3 or sys.argv[1] not in ("save", "run", "compare"):
        sys.exit(__doc__)
    sys.exit(globals()[sys.argv[1]](*map(Path, sys.argv[2:])))
