"""Shows that autograd adds in one order, whichever compiler built PyTorch.

    tools/orders.py FILE         writes the graphs that this PyTorch builds for its own test samples
    tools/orders.py FILE OTHER   names the operators whose nodes run in another order in OTHER

Graphs that differ in more than their order come from different versions, and are only counted.
"""

import contextlib
import functools
import itertools
import json
import sys
import warnings
from pathlib import Path

SAMPLES = 24  # of each operator, spread over its first 120; a quarter for higher derivatives


def graph(outputs):
    """The nodes' names and edges, and their order."""
    places = {}

    def visit(node):
        if node is not None and node not in places:
            places[node] = len(places)
            for earlier, _ in node.next_functions:
                visit(earlier)

    for y in outputs:
        visit(y.grad_fn)
    form = [(n.name(), [places.get(m) for m, _ in n.next_functions]) for n in places]
    return form, [places[n] for n in sorted(places, key=lambda n: n._sequence_nr())]


def programs():
    """The name, the function and the arguments of each sample."""
    import torch
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    def spread(samples, count):
        first = []
        with contextlib.suppress(Exception):
            first.extend(itertools.islice(samples(), 120))
        return enumerate(first[:: max(1, len(first) // count)])

    for dtype, count in (torch.float32, SAMPLES), (torch.complex64, SAMPLES // 6):
        for op in op_db:
            if op.supports_autograd and dtype in op.supported_backward_dtypes("cpu"):
                samples = functools.partial(op.sample_inputs, "cpu", dtype, requires_grad=True)
                for i, s in spread(samples, count):
                    yield f"{op.full_name} {dtype}", i, op, ((s.input, *s.args), s.kwargs)
    for info in module_db:
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True, "training": True}
        for i, s in spread(functools.partial(info.module_inputs_func, info, **options), 4):
            if s.forward_input:
                module = info.module_cls(*s.constructor_input.args, **s.constructor_input.kwargs)
                yield info.name, i, module, (s.forward_input.args, s.forward_input.kwargs)


def survey():
    import torch
    from torch.autograd import forward_ad
    from torch.utils._pytree import tree_leaves, tree_map_only

    import samebits

    def variables(values):
        return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.requires_grad]

    def plain(function, inputs):
        return variables(function(*inputs[0], **inputs[1]))

    def of_all_inputs(function, inputs):
        def free(x):
            return x.detach().requires_grad_() if x.is_floating_point() else x

        return plain(function, tree_map_only(torch.Tensor, free, inputs))

    def backward(function, inputs):
        ys = plain(function, inputs)
        grads = [torch.ones_like(y, requires_grad=True) for y in ys]
        options = {"create_graph": True, "allow_unused": True}
        return variables(torch.autograd.grad(ys, variables(inputs), grads, **options))

    def forward(function, inputs):
        def dual(x):
            tangent = torch.ones_like(x, requires_grad=x.requires_grad)
            return forward_ad.make_dual(x, tangent) if x.requires_grad else x

        with forward_ad.dual_level():
            ys = plain(function, tree_map_only(torch.Tensor, dual, inputs))
            return variables([forward_ad.unpack_dual(y).tangent for y in ys])

    found, samples = {}, list(programs())
    samebits.enable()
    for name, i, function, inputs in samples:
        for way in (plain, of_all_inputs, backward, forward)[: 2 if i % 4 else 4]:
            with contextlib.suppress(RuntimeError, ValueError):  # it has no such derivative
                found[f"{name} ({way.__name__})|{i}"] = graph(way(function, inputs))
    return found


def compare(own, other):
    alike = [key for key in own if key in other and own[key][0] == other[key][0]]
    differing = sorted({key.partition("|")[0] for key in alike if own[key] != other[key]})
    print(f"{len(alike)} of {len(own)} graphs are alike, and {len(differing)} ops differ in order")
    print(*differing, sep="\n", end="\n" if differing else "")
    return bool(differing) or not alike


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:]))
    if len(paths) == 1:
        warnings.simplefilter("ignore")
        paths[0].write_text(json.dumps(survey()))
    elif len(paths) == 2:
        sys.exit(compare(*(json.loads(path.read_text()) for path in paths)))
    else:
        sys.exit(__doc__)
