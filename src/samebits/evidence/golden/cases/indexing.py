"""Writes by index, segments and embeddings."""

import torch

from samebits.evidence.golden.case import case
from samebits.evidence.golden.recipes import blank, integers, listed, mask, rows, ties, uniform

_BASE, _INDEX, _SOURCE = uniform(12, 5), integers(41, high=4), rows(41)
_EACH = integers(12, 41, high=4)


def _split(x: torch.Tensor, *parts: torch.Tensor) -> tuple[torch.Tensor, ...]:
    torch.split_with_sizes_copy(x.detach(), [1, 3], out=parts)
    return parts


case("cat", _BASE, _SOURCE.of(torch.float32), call=lambda *xs: torch.cat(xs, 1))
case("roll", _BASE, [5, -2], [1, 0])
case("index_select", _BASE, 1, _INDEX)
case("_chunk_cat.out", [uniform(4, 3), uniform(3)], 0, 2, out=blank(2, 8))
case("split_with_sizes_copy.out", uniform(4, 3), blank(1, 3), blank(3, 3), call=_split)
for _op in "channel_shuffle", "pixel_shuffle", "pixel_unshuffle":
    case(_op, uniform(2, 8, 4, 6), 2)
case("index_add", _BASE, 1, _INDEX, _SOURCE, alpha=0.3)
case("index_add/rows", uniform(9, 67), 0, integers(300, high=8), uniform(300, 67))
case("scatter_add", _BASE, 1, _EACH, _SOURCE)
case("index_copy", _BASE, 1, _INDEX, _SOURCE)
case("scatter.src", _BASE, 1, _EACH, _SOURCE)
case("as_strided_scatter", uniform(9), uniform(4, 4), [4, 4], [1, 1])
case("masked_scatter_", _BASE, mask(12, 5), uniform(59))
case("index_select.out", _BASE, 1, _INDEX, out=blank(12, 41))
case("gather.out", _BASE, 1, _EACH, out=blank(12, 41))
case("take.out", _BASE, _INDEX, out=blank(41))
case("unfold_backward", uniform(3, 5, 4), [3, 12], 1, 4, 2)
for _accumulate, _variant in (False, ""), (True, "/accumulate"):
    for _op in [
        "index_put",
        "index_put_",
        "_index_put_impl",
        "_index_put_impl_",
        "_unsafe_index_put",
    ]:
        case(_op + _variant, _BASE, [None, _INDEX], _SOURCE, _accumulate)
    for _op in "put", "put_":
        case(_op + _variant, _BASE, _INDEX, uniform(41), _accumulate)
case("_unsafe_masked_index", uniform(4), mask(41), [_INDEX], 0.1)
case("_unsafe_masked_index_put_accumulate", uniform(4), mask(41), [_INDEX], uniform(41))

_LENGTHS = listed([3, 0, 9, 1])
for _reduce in "sum", "mean", "prod", "amax", "amin":
    case(f"scatter_reduce.two/{_reduce}", _BASE, 1, _EACH, _SOURCE, _reduce)
    if _reduce != "sum":
        case(f"index_reduce/{_reduce}", _BASE, 1, _INDEX, _SOURCE, _reduce, include_self=False)
    _data = ties(13, 3) if _reduce in ("amax", "amin") else uniform(13, 3)
    _name = _reduce.removeprefix("a")
    case(f"segment_reduce/{_name}", _data, _name, lengths=_LENGTHS, grad=True)
for _reduce in "add", "multiply":
    case(f"scatter.reduce/{_reduce}", _BASE, 1, _EACH, _SOURCE, reduce=_reduce)
    case(f"scatter.value_reduce/{_reduce}", _BASE, 1, _EACH, 1.1, reduce=_reduce)

_TABLE, _WORDS, _OFFSETS = uniform(7, 19), integers(41, high=7), listed([0, 3, 3, 10, 30])
case("embedding", _TABLE, _WORDS, 2, grad=True)
case("embedding/by-frequency", _TABLE, _WORDS, -1, True, grad=True)
case("embedding_dense_backward", uniform(41, 19), _WORDS, 7, -1, False)
for _op in "embedding_renorm", "embedding_renorm_":
    case(_op, _TABLE, integers(4, high=7), 4.9, 2.0)
for _mode, _name in enumerate(("sum", "mean", "max")):
    _table = ties(7, 19) if _name == "max" else _TABLE
    case(f"_embedding_bag/{_name}", _table, _WORDS, _OFFSETS, False, _mode, grad=True)
case("_embedding_bag/weighted", _TABLE, _WORDS, _OFFSETS, True, 0, False, uniform(41), grad=True)
case("_embedding_bag/sparse", _TABLE, _WORDS, _OFFSETS, False, 1, True, grad=True)
case("_embedding_bag_forward_only", _TABLE, _WORDS, _OFFSETS, False, 1, False, None, True, 2)
case(
    "_embedding_bag_dense_backward",
    *(uniform(2, 19), listed([1, 1, 3, 1]), listed([0, 0, 0, 1]), listed([3, 1]), listed([0, 0])),
    *(7, True, 1, None),
)
