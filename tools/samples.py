"""Compares two builds of PyTorch, with samebits on, on the samples of PyTorch's own tests.

tools/samples.py save SAMPLES [--ops REGEX] [--share N]   stores this PyTorch's samples
tools/samples.py run SAMPLES RESULTS [--ops REGEX]        computes their values and derivatives
tools/samples.py compare RESULTS OTHER                    exits with 1 unless they agree

A case is one sample, called in one way. Its values and its derivatives are compared apart, and so
is the order in which autograd adds. RESULTS is the reference: what ran there must run in OTHER.
"""

import argparse
import collections
import functools
import io
import itertools
import json
import pickle
import re
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

# How many of an operator's first 120. Every fourth is also differentiated twice.
COUNTS = {"float32": 12, "complex64": 2, "bfloat16": 2, "float64": 2}
UNINITIALISED = ("empty", "new_empty", "resize")


class Excuse(NamedTuple):
    """For cases that raise in the other build. Different bits have no excuse."""

    case: str  # a regular expression for "operator dtype way index"
    error: str  # and one for the message
    reason: str


_NO_SUCH = "its tests have no such operator"
EXCUSES = (
    Excuse(r"(cholesky|qr) .*", _NO_SUCH, "PyTorch 2.14 removed it"),
    Excuse(r"\S*linear_cross_entropy.*", _NO_SUCH, "it came with PyTorch 2.13"),
    Excuse(r"native_group_norm .*", _NO_SUCH, "older tests reach it only through group_norm"),
    Excuse(
        r"\S*grid_sample\S* \w+ backward \d+",
        r"derivative for aten::grid_sampler_[23]d_backward is not implemented",
        "its second derivative came with PyTorch 2.12",
    ),
)


def describe(error):
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def databases():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    ops = {op.full_name: op for op in op_db if not op.name.startswith(UNINITIALISED)}
    return ops, {info.name: info for info in module_db}


def save(path, pattern, share):
    import torch

    stored = {}

    def store(name, samples, count, parts):
        if not re.search(pattern, name[0]):
            return
        first = []
        try:
            first.extend(itertools.islice(samples(), 120))
        except Exception as error:
            print(f"only {len(first)} samples of {' '.join(name)}: {describe(error)}")
        for i, sample in enumerate(first[:: max(1, len(first) // count)]):
            try:
                torch.save(parts(sample), buffer := io.BytesIO())
                stored[(*name, i)] = buffer.getvalue()
            except (AttributeError, TypeError, pickle.PicklingError, RuntimeError) as error:
                print(f"cannot store {' '.join(name)} {i}: {describe(error)}")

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
    kept = dict(list(stored.items())[::share])
    path.write_bytes(pickle.dumps(kept))
    print(f"{len(kept)} samples of {len({name for name, *_ in kept})} operators and modules")
    return not kept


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


def run(samples, results, pattern):
    import torch
    from torch.autograd import forward_ad
    from torch.utils._pytree import tree_leaves, tree_map_only

    import samebits

    def tensors(values):
        return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]

    def variables(values):
        return [x for x in tensors(values) if x.requires_grad]

    def bits(values):
        return samebits.fingerprint([y.detach().to_dense() for y in tensors(values)])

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
        """What was computed before any error, and that error."""
        found = {}
        try:
            if name not in ops and name not in modules:
                raise LookupError(_NO_SUCH)
            inputs, *options = torch.load(io.BytesIO(stored), weights_only=False)
            torch.manual_seed(0)
            function = plain(modules[name].module_cls, *options) if options else ops[name]
            ys = tensors(way(function, inputs))
            found["values"] = bits(ys)
            if variables(ys) and variables(inputs):
                found["form"], found["order"] = graph(variables(ys))
                found["gradients"] = bits(gradients(ys, variables(inputs)))
        except Exception as error:
            found["error"] = describe(error)
        return found

    found, (ops, modules) = {}, databases()
    samebits.enable()
    for (name, dtype, i), stored in pickle.loads(samples.read_bytes()).items():
        for way in (plain, of_all_inputs, backward, forward)[: 2 if i % 4 else 4]:
            if re.search(pattern, name):
                found[f"{name} {dtype} {way.__name__} {i}"] = outcome(name, way, stored)
    results.write_text(json.dumps(found))
    return not found


def fault(case, own, other):
    """How the other build departs from the reference, and whether that is excused."""
    for part in "values", "gradients":
        if part in own and part in other and own[part] != other[part]:
            return f"other {part}", False
    if "order" in own and own["form"] == other.get("form") and own["order"] != other["order"]:
        return "another order of additions", False
    if any(part in own and part not in other for part in ("values", "gradients")):
        error = other.get("error", "it is absent" if not other else "it has no gradient")
        for excuse in EXCUSES:
            if re.fullmatch(excuse.case, case) and re.search(excuse.error, error):
                return f"did not run: {excuse.reason}", True
        return f"did not run: {error}", False
    return None


def show(heading, cases):
    by_op = collections.defaultdict(list)
    for case in cases:
        name, _, rest = case.partition(" ")
        by_op[name].append(rest)
    print(f"{heading} ({len(cases)})")
    for name, rests in by_op.items():
        print(f"  {name}: {', '.join(rests)}")


def compare(reference, path):
    own, other = (json.loads(x.read_text()) for x in (reference, path))
    unrun, faults = collections.defaultdict(list), collections.defaultdict(list)
    for case, found in own.items():
        if "error" in found:
            unrun[found["error"]].append(case)
        if verdict := fault(case, found, other.get(case, {})):
            faults[verdict].append(case)
    for error, cases in sorted(unrun.items()):
        show(f"raised in the reference: {error}", cases)
    for (words, is_excused), cases in sorted(faults.items(), key=lambda item: not item[0][1]):
        show(f"{'excused' if is_excused else 'FAILED'}: {words}", cases)
    ran = sum("values" in found for found in own.values())
    counts = [sum(len(c) for (_, e), c in faults.items() if e is x) for x in (True, False)]
    print(f"{ran} of {len(own)} cases ran in the reference; {counts[0]} excused, {counts[1]} fail")
    return bool(counts[1]) or not ran


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["save", "run", "compare"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--ops", default="", metavar="REGEX", help="only these operators")
    parser.add_argument("--share", default=1, type=int, metavar="N", help="one sample in N")
    options = parser.parse_args()
    if len(options.paths) != (1 if options.command == "save" else 2) or options.share < 1:
        parser.error("see the usage above")
    warnings.simplefilter("ignore")
    if options.command == "save":
        return save(*options.paths, options.ops, options.share)
    return run(*options.paths, options.ops) if options.command == "run" else compare(*options.paths)


if __name__ == "__main__":
    sys.exit(main())
