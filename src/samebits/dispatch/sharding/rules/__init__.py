"""Which dimensions of an op may stay cut. An op without a rule gets its operands whole."""

from samebits.dispatch.sharding.rules import (  # noqa: F401
    attention,
    convolution,
    draws,
    elementwise,
    indexing,
    layers,
    losses,
    products,
    reductions,
    views,
)
