"""Ranges and windows."""

from typing import Any

import torch

from samebits.evidence.golden.case import DTYPES, case
from samebits.evidence.golden.recipes import DEVICE, DTYPE, uniform


def factory(name: str, *args: Any, **options: Any) -> None:
    case(name, *args, dtype=DTYPE, device=DEVICE, **options)


_END = uniform().of(torch.float64)

factory("arange", 300.5)
factory("arange.start", -0.3, 70)
factory("arange.start_step", -5, 150, 1.4, dtypes=(*DTYPES[:4], "int64"))
factory("range", -0.3, 70)
factory("range.step", -5, 150, 1.4)
for _op in "linspace", "logspace":
    factory(_op, -1.7, 3.1, 53, dtypes=DTYPES)
    factory(f"{_op}/whole", -3, 4, 53)
    factory(f"{_op}.Tensor_Tensor", _END, _END, 9)
    factory(f"{_op}.Tensor_Scalar", _END, 3.1, 9)
    factory(f"{_op}.Scalar_Tensor", -1.7, _END, 9)
factory("fft_fftfreq", 53, 0.3)
factory("fft_rfftfreq", 53, 0.3)

for _op in "bartlett", "hann", "hamming", "blackman", "kaiser":
    factory(f"{_op}_window", 53)
    factory(f"{_op}_window.periodic", 53, False)
factory("hamming_window.periodic_alpha", 53, True, 0.6)
factory("hamming_window.periodic_alpha_beta", 53, True, 0.6, 0.3)
factory("kaiser_window.beta", 53, True, 25.0)
