"""Samplers of torch.distributions whose draws do not have the samples in their first dimension."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch
from samebits.ops.random import samples


def _row(distribution: Distribution, index: int) -> Distribution:
    """A batch of one. Its constructor would normalise the parameters again."""
    row, batch = copy.copy(distribution), distribution.batch_shape
    for name, value in vars(distribution).items():
        if isinstance(value, Distribution):
            vars(row)[name] = _row(value, index)
        elif name.startswith("_unbroadcasted"):
            vars(row)[name] = value.expand(*batch, *distribution.event_shape)[index : index + 1]
        elif isinstance(value, Tensor) and value.shape[: len(batch)] == batch:
            vars(row)[name] = value[index : index + 1]
    row._batch_shape = torch.Size((1, *batch[1:]))
    return row


@patch(
    "torch.distributions:Categorical.sample",
    "torch.distributions:Multinomial.sample",
    "torch.distributions:VonMises.sample",
    "torch.distributions:Wishart.rsample",
    reason="Under `per_sample`, they would fold or move the samples' dimension, or draw again for "
    "all samples until the last is accepted.",
)
def _one_by_one(
    sample: Any, distribution: Distribution, sample_shape: Any = (), *args: Any, **kwargs: Any
) -> Tensor:
    if not (samples.in_force() and is_active()):
        return sample(distribution, sample_shape, *args, **kwargs)
    samples.source_of((*sample_shape, *distribution.batch_shape))
    rows = []
    for index, generator in enumerate(samples.in_force()):
        if len(sample_shape):
            alone = distribution, torch.Size((1, *sample_shape[1:]))
        else:
            alone = _row(distribution, index), torch.Size()
        with samples.drawing_from(generator):
            rows.append(sample(*alone, *args, **kwargs))
    return torch.cat(rows)
