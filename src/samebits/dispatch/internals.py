"""What PyTorch knows about tensors, modules and generators, but has no public name for."""

import hashlib

import torch
from torch import Generator, Tensor

# The state of a CPU generator is a stored format: the seed in 8 bytes, 16 bytes of counters, and
# the Mersenne Twister's 32-bit words, in 8 bytes each.
_WORDS, _FIRST_WORD = 624, 3


def write_count(x: Tensor) -> int:
    """How often autograd has seen the tensor change in place."""
    return x._version


def generator_state(name: bytes) -> Tensor:
    """A state whose seed and words are SHAKE-256 of a name. A seed alone would set only 32 bits."""
    digest = bytearray(hashlib.shake_256(name).digest(8 + 4 * _WORDS))
    state = Generator("cpu").manual_seed(int.from_bytes(digest[:8], "little")).get_state()
    words = torch.frombuffer(digest, dtype=torch.uint32, offset=8)
    state.view(torch.int64)[_FIRST_WORD : _FIRST_WORD + _WORDS] = words
    return state


def tracks_statistics(module: torch.nn.Module) -> bool:
    """Whether it is a batch or instance normalisation that updates its running statistics."""
    return isinstance(module, torch.nn.modules.batchnorm._NormBase) and module.training
