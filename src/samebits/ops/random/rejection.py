"""Runs a rejection sampler on whole tensors, in rounds.

Round r reads the streams 2r + 1 and 2r + 2 at each element's own position, so that what one element
rejects changes no other. Stream 0 is left for the sampler's other draws.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.primitives.elementwise import Formula
from samebits.primitives.random import Distribution, fill

# A round rejects less than a third, so an element outlasts them all with probability below 2^-100.
_ROUNDS = 64


def standard(
    like: Tensor,
    key: int,
    distribution: Distribution,
    stream: int = 0,
    positions: Tensor | None = None,
) -> Tensor:
    """Standard uniform, normal or exponential draws in float64, in the shape of `like`."""
    out = like.new_empty(like.shape, dtype=torch.float64)
    return fill(out, key, distribution, stream=stream, starts=positions)


def first_accepted(
    attempt: Formula,
    distribution: Distribution,
    key: int,
    parameters: Sequence[Tensor],
    positions: Tensor | None = None,
    done: int = 0,
) -> Tensor:
    """A float64 value for each element of the 1-D `parameters`, which stand at `positions`.

    `attempt` maps a `distribution` draw, an exponential draw and the parameters to a candidate and
    whether it is rejected.
    """
    proposal = standard(parameters[0], key, distribution, 2 * done + 1, positions)
    test = standard(parameters[0], key, Distribution.EXPONENTIAL, 2 * done + 2, positions)
    values: Tensor
    values, rejected = attempt(proposal, test, *parameters, dtype=(torch.float64, torch.bool))
    again = rejected.nonzero().view(-1)
    if again.numel() and done + 1 < _ROUNDS:
        parameters = [x[again] for x in parameters]
        positions = again if positions is None else positions[again]
        values.masked_scatter_(
            rejected, first_accepted(attempt, distribution, key, parameters, positions, done + 1)
        )
    return values
