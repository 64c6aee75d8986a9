"""Loops over tensors, loss scaling and optimisers."""

from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import case, names
from samebits.evidence.golden.recipes import listed, spiked, uniform

_LIST, _NUMBERS = [spiked(19), uniform(3, 4)], [0.3, -1.7]
_OPERANDS = {"List": _LIST, "Scalar": 0.3, "ScalarList": _NUMBERS, "Tensor": uniform()}

for _op in names(
    """abs acos asin atan ceil clone cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
    log2 max neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc zero"""
):
    case(f"_foreach_{_op}", _LIST)
for _op in names("add sub mul div pow clamp_max clamp_min maximum minimum"):
    for _kind, _operand in _OPERANDS.items():
        if _kind != "Tensor" or _op in ("add", "mul", "div"):
            case(f"_foreach_{_op}.{_kind}", _LIST, _operand)
for _op in "addcmul", "addcdiv":
    for _kind, _operand in (
        ("Scalar", 0.3),
        ("ScalarList", _NUMBERS),
        ("Tensor", uniform(2).on_cpu()),
    ):
        case(f"_foreach_{_op}.{_kind}", _LIST, _LIST, _LIST, _operand)
for _kind in "List", "Scalar", "ScalarList":
    case(f"_foreach_lerp.{_kind}", _LIST, _LIST, _OPERANDS[_kind])


def _with_gradient(op: str, overload: str, *operands: Any) -> None:
    def in_place(tensors: list[Tensor], *operands: Any) -> list[Tensor]:
        copies = [x.clone() for x in tensors]
        getattr(torch, f"{op}_")(copies, *operands)
        return copies

    case(f"{op}{overload}/gradient", _LIST, *operands, grad=True)
    case(f"{op}_{overload}/gradient", _LIST, *operands, call=in_place, grad=True)


_with_gradient("_foreach_log10", "")
for _op in "maximum", "minimum":
    _with_gradient(f"_foreach_{_op}", ".List", _LIST)
for _op in "clamp_min", "clamp_max":
    for _kind in "List", "Scalar", "ScalarList":
        _with_gradient(f"_foreach_{_op}", f".{_kind}", _OPERANDS[_kind])
case("_foreach_pow.ScalarAndTensor", 1.7, _LIST)
case("_foreach_pow.ScalarAndTensor/logarithm", 1.7, [uniform(3, 4)], grad=True)
case("_foreach_copy", _LIST, [x.of(torch.float64) for x in _LIST])
case("_foreach_norm.Scalar", _LIST)
case("_foreach_powsum.Scalar", _LIST)
case("_foreach_mm", [uniform(3, 9)], [uniform(9, 4)])

_SCALE = uniform(1, low=0.1, high=1).of(torch.float32)
_UNSEEN, _SEEN = listed([0], torch.float32), listed([1], torch.float32)
for _end in "", "_":
    case(f"_amp_foreach_non_finite_check_and_unscale{_end}", _LIST, _UNSEEN, _SCALE, writes=True)
    for _variant, _found in ("grown", _UNSEEN), ("shrunk", _SEEN):
        _state = _SCALE, listed([4], torch.int32), _found, 1.7, 0.3, 5
        case(f"_amp_update_scale{_end}/{_variant}", *_state, writes=True, dtypes=["float32"])


def _optimizer(name: str, **options: Any) -> None:
    def steps(weight: Tensor, grads: Tensor) -> Tensor:
        optimizer = getattr(torch.optim, name.partition("-")[0])([weight], lr=0.03, **options)
        for weight.grad in grads.unbind():
            optimizer.step()
        return weight

    dtypes = "float32", "float64", "bfloat16"
    case(f"optim/{name}", uniform(5, 7), uniform(7, 5, 7), call=steps, dtypes=dtypes)


for _op in names("ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax NAdam RAdam RMSprop"):
    _optimizer(_op, weight_decay=0.1)
_optimizer("Adam-amsgrad", amsgrad=True)
_optimizer("Rprop")
_optimizer("SGD", momentum=0.9, nesterov=True, weight_decay=0.1)


def _schedule(name: str, *settings: Any, **options: Any) -> None:
    def rates(weight: Tensor) -> Tensor:
        optimizer = torch.optim.SGD([weight], lr=0.03)
        schedule = getattr(torch.optim.lr_scheduler, name)(optimizer, *settings, **options)
        found = []
        for _ in range(_STEPS):
            optimizer.step()
            schedule.step()
            found.append(optimizer.param_groups[0]["lr"])
        return torch.tensor(found, dtype=torch.float64)

    case(f"optim/{name}", uniform(1), call=rates, dtypes=["float64"])


_STEPS = 700  # a C library misrounds about one value in a thousand
_schedule("CosineAnnealingLR", _STEPS)
_schedule("PolynomialLR", _STEPS, 0.9)
_schedule("CyclicLR", 0.001, 0.03, 50, mode="exp_range", gamma=0.997)
