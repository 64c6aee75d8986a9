"""`einsum` as exact sums. NumPy's runs first: it checks the subscripts, and lays out the result."""

import functools
import operator
from collections import Counter
from typing import Any

import numpy as np

from samebits.dispatch.patches.numpy.rows import replaces
from samebits.dispatch.patches.numpy.sums import (
    Array,
    apart_from,
    is_covered,
    overwritten,
    readable,
    sum_of_products,
    total,
)

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_BROADCAST = bytes(range(128, 192))  # labels for the axes of an ellipsis, from the right


def _subscripts(args: tuple[Any, ...]) -> str:
    if isinstance(args[0], (str, bytes)):
        return args[0] if isinstance(args[0], str) else args[0].decode()

    def spelled(labels: Any) -> str:
        return "".join("..." if x is Ellipsis else _LETTERS[operator.index(x)] for x in labels)

    return ",".join(map(spelled, args[1::2])) + (f"->{spelled(args[-1])}" if len(args) % 2 else "")


@functools.lru_cache(256)
def _labels(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[bytes, ...], bytes]:
    """Those of each operand, and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").encode().partition(b"->")
    terms = inputs.split(b",")
    counts = [n - len(term.replace(b"...", b"")) for term, n in zip(terms, ndims, strict=True)]
    if not arrow:
        uses = Counter(inputs)
        output = b"..." + bytes(x for x in _LETTERS.encode() if uses[x] == 1)

    def expanded(term: bytes, count: int) -> bytes:
        return term.replace(b"...", _BROADCAST[:count][::-1])

    return tuple(map(expanded, terms, counts)), expanded(output, max(counts))


def _contract(operands: list[tuple[Array, bytes]], wanted: bytes) -> Array:
    """From left to right, but an operand waits while it would only make an outer product."""
    x, labels = operands.pop(0)
    if not operands:
        return total(x, labels, wanted)
    while len(operands) > 1:
        sharing = (i for i, (_, others) in enumerate(operands) if set(others) & set(labels))
        y, others = operands.pop(next(sharing, 0))
        needed = wanted + b"".join(later for _, later in operands)
        kept = bytes(label for label in dict.fromkeys(labels + others) if label in needed)
        x, labels = np.asarray(sum_of_products(x, labels, y, others, kept)), kept
    return sum_of_products(x, labels, *operands[0], wanted)


@replaces("c_einsum", "Its order of additions, and whether they are fused, depend on the build.")
def einsum(stock: Any, /, *args: Any, **options: Any) -> Any:
    is_spelled = bool(args) and isinstance(args[0], (str, bytes))
    places = slice(1, None) if is_spelled else slice(0, len(args) - 1, 2)
    given, out = list(args), options.get("out")
    given[places] = arrays = [np.asanyarray(x) for x in args[places]]
    arrays = apart_from(out, arrays)
    result = stock(*given, **options)
    if out is None:
        if not is_covered(result):
            return result
        dtype = result.dtype
    else:
        chosen = options.get("dtype")
        dtype = np.result_type(*arrays, out) if chosen is None else np.result_type(chosen)
        if not is_covered(np.empty(0, dtype)):
            return result
    labels, wanted = _labels(_subscripts(args), tuple([x.ndim for x in arrays]))
    if len(arrays) == 1 and set(labels[0]) == set(wanted):  # a view, or a copy of one
        return result
    operands = [(readable(x, dtype), own) for x, own in zip(arrays, labels, strict=True)]
    exact = _contract(operands, wanted)
    if out is None:
        return overwritten(result, exact)
    np.copyto(np.asarray(out), exact, casting="unsafe")
    return result
