"""Stock PyTorch's draws, from the Mersenne Twister in a CPU generator's state.

docs/random.md defines them. Each kernel takes the bytes of `Generator.get_state`, moves them on in
place, and returns how many 32-bit words it took. Tensors are contiguous and on the CPU.
"""

import torch
from torch import Tensor

from samebits.primitives import cpu

STATE_BYTES = 5056
WORDS_OF_A_PAIR = 4
_WAITING_NORMAL, _HAS_NORMAL = slice(5024, 5032), 5040


def uniform(state: Tensor, out: Tensor, low: float = 0.0, high: float = 1.0) -> int:
    return cpu.native.twister_uniform(state, out, low, high)


def exponential(state: Tensor, out: Tensor, rate: float = 1.0) -> int:
    return cpu.native.twister_exponential(state, out, rate)


def normal(state: Tensor, out: Tensor, mean: float, std: float, prefers_blocks: bool) -> int:
    """In blocks of 16 if that is preferred and there are as many, and else in float64 pairs."""
    return cpu.native.twister_normal(state, out, mean, std, prefers_blocks)


def integers(state: Tensor, out: Tensor, low: int, high: int, is_wide: bool) -> int:
    """low + word % (high - low), for words of 64 bits or else of 32."""
    return cpu.native.twister_integers(state, out, low % 2**64, (high - low) % 2**64, is_wide)


def permutation(state: Tensor, out: Tensor) -> int:
    return cpu.native.twister_permutation(state, out)


def categories(state: Tensor, out: Tensor, weights: Tensor) -> int:
    """Draws each row of `out` from that row of `weights`, with replacement."""
    return cpu.native.twister_categories(state, out, weights, out.shape[:-1].numel())


def key(state: Tensor, keys: list[int]) -> int:
    """Appends the next 64 bits."""
    return cpu.native.twister_key(state, keys)


def skip(state: Tensor, words: int) -> int:
    return cpu.native.twister_skip(state, words)


def waiting_normal(state: Tensor) -> bytes | None:
    """The second of a pair of normals, which the next draw of pairs begins with."""
    return bytes(state[_WAITING_NORMAL].tolist()) if state[_HAS_NORMAL] else None


def ranking(scores: Tensor, count: int) -> Tensor:
    """The indices of `scores.topk(count)`, with ties as stock leaves them on Linux."""
    out = scores.new_empty((*scores.shape[:-1], count), dtype=torch.int64)
    cpu.native.rank_as_stock(out, scores, out.shape[:-1].numel())
    return out
