"""Each random stream."""

from typing import Any

import torch

from samebits.evidence.golden.case import REALS, case
from samebits.evidence.golden.cases.factories import factory
from samebits.evidence.golden.recipes import (
    ELEMENTS,
    GENERATOR,
    blank,
    chances,
    integers,
    listed,
    positive,
    spiked,
    uniform,
)

_X, _SHAPE, _WHOLE = blank(7, 43), (7, 43), (*REALS, "int64")
_OWN: dict[str, Any] = {"generator": GENERATOR}


def _in_place_and_not(name: str, *args: Any, **options: Any) -> None:
    op, dot, overload = name.partition(".")
    case(name, _X, *args, **options)
    case(f"{op}_{dot}{overload}", _X, *args, **options)


for _op in "rand", "randn":
    factory(_op, (4099,))
    factory(f"{_op}.generator", _SHAPE, **_OWN)
    case(f"{_op}_like", _X.then(torch.Tensor.t))
    case(f"{_op}_like.generator", _X, **_OWN)
_in_place_and_not("uniform", -0.3, 1.7)
_in_place_and_not("exponential", 0.3)
_in_place_and_not("cauchy", -0.3, 1.7)
_in_place_and_not("log_normal", -0.3, 1.7)
_in_place_and_not("geometric", 0.03, dtypes=_WHOLE)
case("normal_", _X, -0.3, 1.7)
case("normal_/short", blank(14), -0.3, 1.7)
case("normal_functional", _X, -0.3, 1.7)
case("normal.out", _X, -0.3, 1.7, out=_X)
factory("normal.float_float", -0.3, 1.7, _SHAPE)
case("normal.Tensor_float", uniform(*_SHAPE), 1.7)
case("normal.float_Tensor", -0.3, positive(*_SHAPE))
case("normal.Tensor_Tensor", uniform(*_SHAPE), positive(43))

_in_place_and_not("random", dtypes=(*_WHOLE, "int32", "uint8", "bool"))
_in_place_and_not("random.to", 100, dtypes=_WHOLE)
_in_place_and_not("random.from", -1000, 3001, dtypes=_WHOLE)
case("random_.from/rejecting", _X, -(2**62), 2**63 - 1, dtypes=["int64"])
factory("randint", 100, _SHAPE, dtypes=_WHOLE)
factory("randint.low", -9, 100, _SHAPE, dtypes=_WHOLE)
factory("randint.generator", 100, _SHAPE, dtypes=_WHOLE, **_OWN)
factory("randint.low_generator", -9, 100, _SHAPE, dtypes=_WHOLE, **_OWN)
case("randint_like", _X, 100, dtypes=_WHOLE)
case("randint_like.low_dtype", _X, -9, 100, dtypes=_WHOLE)
case("randint_like.Tensor", _X, listed(100).on_cpu(), dtypes=_WHOLE)
case("randint_like.generator", _X, 100, dtypes=_WHOLE, **_OWN)
case("randint_like.low_generator_dtype", _X, -9, 100, dtypes=_WHOLE, **_OWN)
case("randint_like.Tensor_generator", _X, listed(100).on_cpu(), dtypes=_WHOLE, **_OWN)
factory("randperm", 201, dtypes=_WHOLE)
factory("randperm/long", 5003, dtypes=["int64"])
factory("randperm.generator", 201, dtypes=_WHOLE, **_OWN)

_CHANCES = chances(*_SHAPE)
case("bernoulli", _CHANCES)
case("bernoulli.out", _CHANCES, out=_X)
case("bernoulli.p", _X, 0.3)
case("bernoulli.Tensor", _X, _CHANCES)
case("bernoulli_.float", _X, 0.3, dtypes=(*_WHOLE, "bool"))
case("bernoulli_.Tensor", _X, _CHANCES)
case("multinomial", _CHANCES, 9, dtypes=REALS)
case("multinomial/ties", chances(7, 200).then(torch.Tensor.round), 150, dtypes=REALS)
case("multinomial/one", _CHANCES, 1, dtypes=REALS)
case("multinomial/replacement", _CHANCES, 50, True, dtypes=REALS)

_MEANS = uniform(101, low=0, high=40)
case("poisson", _MEANS)
case("binomial", _MEANS.then(lambda x: x.floor() * 2), chances(101))
for _op in "_standard_gamma", "_sample_dirichlet":
    case(_op, uniform(9, 11, low=0, high=4))
case("_standard_gamma_grad", uniform(31, low=0, high=9), uniform(31, low=0, high=9))
case("_dirichlet_grad", chances(31), positive(31), uniform(31, low=3, high=9))

_PLANES = spiked(5, 7, 9)
case("native_dropout", ELEMENTS, 0.3, True, grad=True)
case("native_dropout_backward", ELEMENTS, integers(505, high=2).then(torch.Tensor.bool), 1 / 0.7)
for _op in "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout":
    case(_op, _PLANES, 0.3, True, grad=True)
case("rrelu_with_noise", _PLANES, blank(5, 7, 9), 0.1, 0.3, True, grad=True, writes=True)
case("rrelu_with_noise/evaluation", _PLANES, blank(5, 7, 9), 0.1, 0.3, False, grad=True)
case("rrelu_with_noise_functional", _PLANES, blank(5, 7, 9), 0.1, 0.3, True)
case("rrelu_with_noise_backward", _PLANES, _PLANES, chances(5, 7, 9), 0.1, 0.3, True, False)

_KEYS = listed([[[7, -3]], [[-(2**62), 11]]]).then(lambda x: x.view(torch.uint64))
_KEY, _BATCH = _KEYS.then(lambda x: x[0, 0]), blank(2, 43)
case("_philox_key_split", _KEYS, 19, dtypes=["uint64"])
case("_philox_key_fold_in", _KEYS, -5, dtypes=["uint64"])
case("_philox_key_fold_in.Tensor", _KEYS, _KEY.then(lambda x: x[0]), dtypes=["uint64"])
for _op in "_philox_uniform", "_philox_normal":
    _in_place_and_not(_op, _KEY, -0.3, 1.7)
    case(f"{_op}_/batch", _BATCH, _KEYS)
_in_place_and_not("_philox_uniform.Tensor", _KEY, uniform(43), positive(7, 1))
