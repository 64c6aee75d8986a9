"""The golden cases that may be skipped. Any other skip fails a test."""

import re

import torch

from samebits.evidence.golden.cases import op_cases

_RUNNING = tuple(int(part) for part in torch.__version__.split(".")[:2])
_SINCE = {
    (2, 10): """rand_like.generator randn_like.generator randint_like.generator
        randint_like.low_generator_dtype randint_like.Tensor_generator _scaled_mm_v2""",
    (2, 11): """_foreach_powsum.Scalar linalg__powsum _use_miopen_ctc_loss
        _use_miopen_ctc_loss.Tensor""",
    (2, 12): """_foreach_clone _upsample_lanczos2d_aa _philox_key_split _philox_key_fold_in
        _philox_uniform _philox_uniform_ _philox_normal _philox_normal_""",
    (2, 13): "_foreach_mm",
    (2, 14): "_philox_key_fold_in.Tensor",
    (2, 16): "_philox_uniform.Tensor _philox_uniform_.Tensor",
}
_BEFORE = {(2, 14): "cholesky qr"}


def absent_ops():
    """Those of other versions of PyTorch."""
    absent = [ops for version, ops in _SINCE.items() if version > _RUNNING]
    absent += [ops for version, ops in _BEFORE.items() if version <= _RUNNING]
    return set(" ".join(absent).split())


def without_an_op():
    """The names of the cases whose op this version of PyTorch lacks."""
    absent = absent_ops()
    found = {name for name, case in op_cases().items() if case.op in absent}
    if _RUNNING < (2, 12):  # these lack their second derivative
        found |= {name for name in op_cases() if re.match(r"grid_sampler_[23]d/derivatives", name)}
    return found
