"""Gradients with several contributions, whose order PyTorch's compiler would choose."""

from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import case
from samebits.evidence.golden.recipes import positive

_X = positive(9, 9)


def _shared(name: str, function: Any) -> None:
    """A later use gives x its first contribution: two alone would add alike in any order."""
    case(f"{name}/order", _X, call=lambda x: [function(x), x * 0.7], grad=True, dtypes=["float32"])


def _gradient(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y, x, y.detach(), create_graph=True)[0]


_shared("diff", torch.diff)
_shared("gradient.scalarint", torch.gradient)
_shared("trapezoid.x", lambda x: torch.trapezoid(x, x))
_shared("cosine_similarity", lambda x: torch.cosine_similarity(x, x))
_shared("linalg_multi_dot", lambda x: torch.linalg.multi_dot([x] * 4))
_shared("kl_div", lambda x: torch.kl_div(x, x))
_shared("sinc", lambda x: _gradient(x.sinc(), x))
_shared("linalg_vector_norm", lambda x: _gradient(torch.linalg.vector_norm(x, 3, dim=0), x))
_shared("atan2", lambda x: torch.func.jvp(torch.atan2, (x, x + 1), (x, x))[1])
