"""Indexing ops whose PyTorch kernels find a bad index only on their way, after writing some."""

from torch import Tensor

from samebits.ops.define.declare import Defer, require, untouched
from samebits.ops.scatter.indices import in_range
from samebits.primitives.bypass import bypass


@untouched("index_select.out", "gather.out")
def read_along(x: Tensor, dim: int, index: Tensor, **options: object) -> Defer:
    """Reads values by index or by mask."""
    if not x.is_cuda:  # where a bad index ends the context, and `index_select` calls `gather.out`
        in_range(index, x.shape[dim] if x.ndim else 1)
    return Defer()


@untouched("take.out")
def take(x: Tensor, index: Tensor, *, out: Tensor) -> Defer:
    """Reads values by index or by mask."""
    in_range(index, x.numel(), wrap=True)
    return Defer()


@untouched("masked_scatter_")
def masked_scatter_(x: Tensor, mask: Tensor, source: Tensor) -> Defer:
    """Reads values by index or by mask."""
    if source.numel() < x.numel() and x.is_cpu:  # CUDA's kernel checks before it writes
        with bypass():
            wanted = mask.expand_as(x).count_nonzero()
            require(wanted <= source.numel(), "the source is too short for the mask")
    return Defer()
