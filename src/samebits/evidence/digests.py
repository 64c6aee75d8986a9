"""SHA-256 of a tensor's values, fast enough for every result. docs/receipts.md defines it."""

import ctypes
import functools
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.primitives.bypass import bypass
from samebits.primitives.via_cpu.mirror import fetched

LEAF = 1 << 17  # elements hashed in one piece: they stay in the cache between the two passes
_WORDS: dict[int, Any] = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_INFINITY = {torch.float16: 0x7C00, torch.bfloat16: 0x7F80}
_NUMPY_FLOATS = {torch.float32: np.float32, torch.float64: np.float64}
_COMMON = {*_INFINITY, *_NUMPY_FLOATS, torch.int64, torch.uint8, torch.bool}
_Memory = ctypes.c_char * (1 << 48)  # one type for all sizes, since ctypes keeps each that it makes


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="samebits-hash")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _memory(x: Tensor, size: int) -> Any:
    return memoryview(_Memory.from_address(x.data_ptr())).cast("B")[:size]


def _words(x: Tensor) -> Any:
    """A NumPy view of the bits. `Tensor.numpy` would forbid the tensor to grow ever after."""
    size, word = x.element_size(), _WORDS[x.element_size()]
    if x.is_contiguous():
        return np.frombuffer(_memory(x, x.nbytes), word)
    strides = [size * stride for stride in x.stride()]
    extent = size + sum((n - 1) * stride for n, stride in zip(x.shape, strides, strict=True))
    return np.ndarray(tuple(x.shape), word, _memory(x, extent), strides=strides)


def _run(words: Any, start: int, stop: int) -> Any:
    """The elements from start to stop in logical order, without copying many more than those."""
    if words.ndim == 1:
        return np.ascontiguousarray(words[start:stop])
    row = words[0].size
    first, last = start // row, (stop - 1) // row
    if row <= LEAF:
        rows = np.ascontiguousarray(words[first : last + 1]).reshape(-1)
        return rows[start - first * row : stop - first * row]
    ends = [(i, max(start - i * row, 0), min(stop - i * row, row)) for i in range(first, last + 1)]
    return np.concatenate([_run(words[i], low, high) for i, low, high in ends])


def _canonical(words: Any, dtype: torch.dtype) -> Any:
    """Every NaN becomes all ones, and every true 1."""
    if dtype in _NUMPY_FLOATS:
        values = words.view(_NUMPY_FLOATS[dtype])
        if (largest := np.maximum.reduce(values)) == largest:
            return words
        not_numbers = np.isnan(values)
    elif dtype in _INFINITY:
        magnitudes = words & 0x7FFF
        if magnitudes.max() <= _INFINITY[dtype]:
            return words
        not_numbers = magnitudes > _INFINITY[dtype]
    else:
        return words != 0 if dtype is torch.bool else words
    return np.where(not_numbers, ~words.dtype.type(0), words)


@functools.lru_cache(maxsize=8)
def _of_zeros(size: int) -> bytes:
    return hashlib.sha256(bytes(size)).digest()


def _leaf(words: Any, dtype: torch.dtype) -> bytes:
    # New optimiser state and the gradients of embeddings are large, and mostly zeros.
    if len(words) == LEAF and not (words[0] or words[-1] or words.max()):
        return _of_zeros(words.nbytes)
    return hashlib.sha256(_canonical(words, dtype)).digest()


def _as_numpy_reads_it(x: Tensor) -> Tensor:
    with bypass():
        x = fetched(x.detach()).resolve_conj().resolve_neg()
        if x.is_complex():
            return torch.view_as_real(x)
        if str(x.dtype).startswith("torch.float8"):
            return x.view(torch.uint8).masked_fill(x.isnan(), 255)
        return x


def digest(x: Tensor) -> bytes:
    """Of a plain strided tensor. It depends on neither the layout, the device nor the threads."""
    if x.dtype not in _COMMON or not x.is_cpu or x.is_neg():
        x = _as_numpy_reads_it(x)
    count, dtype = x.numel(), x.dtype
    if not count:
        return hashlib.sha256().digest()
    words = _words(x)

    def leaves(starts: range) -> bytes:
        runs = (_run(words, start, min(start + LEAF, count)) for start in starts)
        return b"".join([_leaf(run, dtype) for run in runs])

    starts = range(0, count, LEAF)
    if count <= LEAF:
        return leaves(starts)
    share = -(-len(starts) // torch.get_num_threads())
    first, *others = (starts[i : i + share] for i in range(0, len(starts), share))
    try:
        futures = [_pool().submit(leaves, part) for part in others]
    except RuntimeError:  # Python is shutting down, and starts no more threads
        return hashlib.sha256(leaves(starts)).digest()
    return hashlib.sha256(leaves(first) + b"".join([f.result() for f in futures])).digest()
