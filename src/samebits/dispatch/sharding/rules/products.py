"""Matrix products. A contracted dimension may stay cut, and each result is still one exact sum."""

from typing import Any

from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.dispatch.sharding import sums
from samebits.dispatch.sharding.calls import Call, broadcast, rule
from samebits.ops.define.declare import require
from samebits.primitives.dtypes import FLOATS, scalar

_FORMS = {
    "mm": ("self", "mat2", "mk,kn,mn"),
    "bmm": ("self", "mat2", "bmk,bkn,bmn"),
    "mv": ("self", "vec", "mk,k,m"),
    "dot": ("self", "tensor", "k,k,"),
    "vdot": ("self", "other", "k,k,"),
    "addmm": ("mat1", "mat2", "mk,kn,mn"),
    "baddbmm": ("batch1", "batch2", "bmk,bkn,bmn"),
    "addmv": ("mat", "vec", "mk,k,m"),
}


@rule(" ".join(_FORMS) + " mm.dtype bmm.dtype addmm.dtype baddbmm.dtype")
def product(call: Call) -> Any:
    left, right, form = _FORMS[schemas.family(call.op.name())]
    *inputs, output = form.split(",")
    a, b = call[left], call[right]
    if [a.ndim, b.ndim] != [len(labels) for labels in inputs]:
        return call.locally()
    sizes = dict(zip("".join(inputs), (*a.shape, *b.shape), strict=True))
    bias = None if left == "self" else call["self"]
    dtype = a.dtype
    is_real = dtype in FLOATS and b.dtype is dtype and (bias is None or bias.dtype is dtype)
    is_plain = is_real and call["out_dtype"] is None
    labels = {
        name: [None if label == "k" and not is_plain else label for label in own]
        for name, own in zip((left, right), inputs, strict=True)
    }
    if bias is not None:
        labels["self"] = broadcast(bias, output, [sizes[label] for label in output])  # type: ignore[assignment]
    split = call.split(**labels)
    if not (peers := split.peers("k")):
        return split.run([output])
    a, b = split[left], split[right]
    terms = sums.MatrixTerms(a, b) if b.ndim > 1 else sums.Terms(a, b, [-1])
    finish = sums.Finish(dtype)
    if bias is not None:
        alpha, beta = call["alpha"], call["beta"]
        require(not isinstance(alpha * beta, complex), "a real product takes no complex scalar")
        finish = sums.Finish(dtype, split["self"], scalar(alpha, dtype), scalar(beta, dtype))
    return split.wrap(sums.total(peers, terms, finish), output)


@rule("addmm_ baddbmm_ addmv_ mm.out bmm.out mv.out addmm.out baddbmm.out addmv.out")
def into(call: Call) -> Tensor:
    args, kwargs = call.arguments()
    out = kwargs.pop("out", args[0])
    result = schemas.overload(schemas.family(call.op.name()))(*args, **kwargs)
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        return call.locally()
    return out.copy_(result)
