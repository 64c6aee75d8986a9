"""The golden cases that may be skipped. Any other skip fails a test."""

import re

import torch

from samebits.evidence.golden.cases import op_cases

_SINCE = {
    (2, 10): """rand_like.generator randn_like.generator randint_like.generator
        randint_like.low_generator_dtype randint_like.Tensor_generator""",
    (2, 11): """_foreach_powsum.Scalar linalg__powsum _use_miopen_ctc_loss
        _use_miopen_ctc_loss.Tensor""",
    (2, 12): "_foreach_clone _upsample_lanczos2d_aa",
    (2, 13): "_foreach_mm",
}
_BEFORE = {(2, 14): "cholesky qr"}


def without_an_op():
    """The names of the cases whose op this version of PyTorch lacks."""
    running = tuple(int(part) for part in torch.__version__.split(".")[:2])
    absent = [ops for version, ops in _SINCE.items() if running < version]
    absent += [ops for version, ops in _BEFORE.items() if running >= version]
    found = {name for name, case in op_cases().items() if case.op in " ".join(absent).split()}
    if running < (2, 12):  # these lack their second derivative
        found |= {name for name in op_cases() if re.match(r"grid_sampler_[23]d/derivatives", name)}
    return found
