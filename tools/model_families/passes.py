"""What the libraries' modules do with a model's outputs."""

from collections.abc import Mapping

import torch


def float_tensors(output):
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() else []
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, (list, tuple)):
        return [x for item in output for x in float_tensors(item)]
    return []


def backward(output):
    """Differentiates all that a model returned."""
    terms = [x.mean() for x in float_tensors(output) if x.requires_grad]
    if not terms:
        raise ValueError("the model returned nothing that has a gradient")
    sum(terms).backward()
