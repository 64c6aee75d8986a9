"""A program as one of the kernels runs it."""

from typing import NamedTuple

from samebits.primitives.cuda.runtime import Module


class Form(NamedTuple):
    module: Module
    kernel: str
    words: bytes
    """The parameters between the MPFR queue and the layout."""
    padding: bytes
    """Those after the layout."""
    batch: int
    """The elements that a thread takes, if there are no row steps."""
