"""Losses, and their gradients."""

from typing import Any

from samebits.evidence.golden.case import case, find_op
from samebits.evidence.golden.recipes import (
    ELEMENTS,
    chances,
    integers,
    listed,
    positive,
    rows,
    signs,
    uniform,
)

_NONE, _MEAN, _SUM = range(3)
_X, _CHANCES, _SIGNS = uniform(9, 13, low=-5, high=5), chances(9, 13), signs(9, 13).constant()
_CLASSES, _WEIGHT = integers(9, high=13), positive(13).constant()


def _loss(name: str, before: tuple[Any, ...], *after: Any, **options: Any) -> None:
    """The reduction is an argument between the others."""

    def each_reduction(*args: Any) -> list[Any]:
        op = find_op(name.partition("/")[0])
        return [op(*args, reduction, *after, **options) for reduction in (_NONE, _MEAN)]

    case(name, *before, call=each_reduction, grad=True)


for _op, _after in ("mse_loss", ()), ("smooth_l1_loss", (0.7,)), ("huber_loss", (0.7,)):
    _loss(_op, (_X, _X.constant()), *_after)
    case(f"{_op}/special", ELEMENTS, ELEMENTS.constant(), _NONE, *_after, grad=True)
case("mse_loss/sum", _X, _X, _SUM, grad=True)
_loss("soft_margin_loss", (_X, _SIGNS))
case("soft_margin_loss/special", ELEMENTS, signs(505).constant(), _NONE, grad=True)
_loss("binary_cross_entropy", (_CHANCES, _CHANCES.constant(), _WEIGHT))
case(
    "binary_cross_entropy/special",
    *(listed([0, 0, 1, 1], None), listed([0, 1, 0, 1], None), None, _NONE),
)
_loss("binary_cross_entropy_with_logits", (_X, _CHANCES.constant(), _WEIGHT, _WEIGHT))
case("binary_cross_entropy_with_logits/special", ELEMENTS, chances(505), None, None, _NONE)
_loss("l1_loss", (_X, _X))
_loss("kl_div", (_X, _CHANCES.constant()))
_loss("kl_div/logarithms", (_X, _X.constant()), log_target=True)
_loss("poisson_nll_loss", (_X, positive(9, 13).constant(), True, True, 1e-8))
_loss("hinge_embedding_loss", (_X, _SIGNS, 0.7))
_loss("margin_ranking_loss", (_X, _X, _SIGNS, 0.7))
_loss("cosine_embedding_loss", (_X, _X, signs(9).constant(), -0.1))
_loss("triplet_margin_loss", (_X, _X, _X, 0.7, 2, 1e-6, True))

_loss("nll_loss_forward", (_X, _CLASSES, None), 3)
_loss("nll_loss_forward/weighted", (_X, _CLASSES, _WEIGHT), 3)
_loss("nll_loss2d_forward", (uniform(2, 13, 3, 4), integers(2, 3, 4, high=13), _WEIGHT), 3)
_loss("cross_entropy_loss", (_X, _CLASSES, None), 3)
case("cross_entropy_loss/plain", _X, _CLASSES)
_loss("cross_entropy_loss/smoothed", (_X, _CLASSES, None), 3, 0.1)
_loss("cross_entropy_loss/weighted", (_X, _CLASSES, _WEIGHT), 3, 0.1)
_loss("cross_entropy_loss/chances", (_X, _CHANCES.constant(), _WEIGHT), -100, 0.1)
case("cross_entropy_loss/special", rows(13), integers(12, high=13), None, _NONE, grad=True)
for _p in 1, 2:
    _loss(f"multi_margin_loss/{_p}", (_X, _CLASSES, _p, 0.7, _WEIGHT))
_LABELS = integers(9, 13, high=13).then(lambda x: x.masked_fill(x > 9, -1))
_loss("multilabel_margin_loss_forward", (_X, _LABELS))

_FRAMES, _TARGETS = uniform(9, 3, 5, low=-4, high=0), integers(3, 4, low=1, high=5)
_LENGTHS = [9, 7, 2], [4, 2, 3]  # the last sample has no alignment
case("_ctc_loss", _FRAMES, _TARGETS, *_LENGTHS, 0, True, grad=True)
case("_ctc_loss.Tensor", _FRAMES, _TARGETS, *map(listed, _LENGTHS), grad=True)
for _op in "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss":
    case(_op, _FRAMES, _TARGETS, *_LENGTHS, 0)
    case(f"{_op}.Tensor", _FRAMES, _TARGETS, *map(listed, _LENGTHS), 0)
