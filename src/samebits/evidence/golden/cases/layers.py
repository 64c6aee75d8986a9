"""Softmax, normalisations, attention and recurrent layers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.evidence.golden.case import case, find_op
from samebits.evidence.golden.recipes import Recipe, blank, listed, mask, positive, rows, uniform

_ROWS = rows(77)

for _op in "_softmax", "_log_softmax":
    case(_op, _ROWS, 1, False, grad=True)
    case(f"{_op}/columns", uniform(2, 9, 21, low=-9, high=9), 1, False, grad=True)
    case(f"{_op}/long", uniform(1, 5001, low=-9, high=9), 1, False)
    case(f"{_op[1:]}.int_out", uniform(3, 9), 1, out=blank(3, 9))
case("_safe_softmax", _ROWS.then(lambda x: x.index_fill(0, torch.tensor([0]), -math.inf)), 1)
case("_masked_softmax", _ROWS, mask(12, 77), 1, 2, grad=True)

_X, _GAIN = uniform(3, 5, 33), uniform(33)
case("native_layer_norm", _X, [33], _GAIN, _GAIN, 1e-5, grad=True)
case("layer_norm", _ROWS, [77], grad=True)
case("layer_norm/planes", _X, [5, 33], uniform(5, 33), uniform(5, 33), grad=True)
case("layer_norm/large", rows(1400), [1400], grad=True)
case("rms_norm", _ROWS, [77], uniform(77))
case("rms_norm/gradient", _X, [33], _GAIN, 1e-6, grad=True)
case("rms_norm/planes", _X, [5, 33])
case("_fused_rms_norm", _X, [33], _GAIN, None)
case("_fused_rms_norm/gradient", _X, [33], _GAIN, None, grad=True)
case("_weight_norm", _X, uniform(3, 1, 1), grad=True)
case("_weight_norm_interface", _X, uniform(3, 1, 1), grad=True)
case("_weight_norm_interface/plain", _X, uniform(3, 1, 1))
case("_weight_norm_interface_backward", _X, _X, uniform(3, 1, 1), positive(3, 1, 1), 0)

_PLANES, _EACH = uniform(3, 6, 4, 5), uniform(6)
_GROUPS = 3, 6, 20, 2
case("group_norm", _PLANES, 2, _EACH, _EACH, grad=True)
case("group_norm/weight", _PLANES, 3, _EACH, grad=True)
case("group_norm/plain", _PLANES, 2, _EACH, _EACH)
case("native_group_norm", _PLANES, _EACH, _EACH, *_GROUPS, 1e-5)
case("native_group_norm/gradient", _PLANES, _EACH, _EACH, *_GROUPS, 1e-5, grad=True)
case(
    "native_group_norm_backward",
    *(_PLANES, _PLANES, uniform(3, 2), positive(3, 2), _EACH, *_GROUPS, [True] * 3),
)

_RUNNING = _EACH.constant(), positive(6).constant()
_BATCH = _PLANES, _EACH, _EACH, *_RUNNING
case("native_batch_norm", *_BATCH, True, 0.1, 1e-5, grad=True, writes=True)
case("native_batch_norm/evaluation", *_BATCH, False, 0.1, 1e-5, grad=True)
case("native_batch_norm/special", _ROWS.then(Tensor.t), *[None] * 4, True, 0.1, 1e-5, grad=True)
case("_batch_norm_impl_index", *_BATCH, True, 0.1, 1e-5, True, grad=True, writes=True)
case("_native_batch_norm_legit", *_BATCH, True, 0.1, 1e-5, writes=True)
case("_native_batch_norm_legit_functional", *_BATCH, True, 0.1, 1e-5)
case("_native_batch_norm_legit_no_training", *_BATCH, 0.1, 1e-5)
case("_native_batch_norm_legit.no_stats", *_BATCH[:3], True, 0.1, 1e-5)
case("_batch_norm_with_update", *_BATCH, 0.1, 1e-5, grad=True, writes=True)
case("_batch_norm_with_update_functional", *_BATCH, 0.1, 1e-5)
case("_batch_norm_no_update", *_BATCH, 0.1, 1e-5)
case("batch_norm_update_stats", _PLANES, *_RUNNING, 0.1, writes=True)


def _tangent_of_gradient(op: str, forward: str, x: Recipe, *args: Any) -> None:
    def call(x: Tensor, *args: Any) -> Any:
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach().requires_grad_(), x.flip(0))
            y = find_op(forward)(dual, *args)[0]
            return forward_ad.unpack_dual(torch.autograd.grad(y, dual, x.flip(1))[0])

    case(f"{op}/tangent", x, *args, call=call)


_tangent_of_gradient("native_layer_norm_backward", "native_layer_norm", _X, [33], _GAIN, None, 1e-5)
_tangent_of_gradient("native_batch_norm_backward", "native_batch_norm", *_BATCH, True, 0.1, 1e-5)
_tangent_of_gradient("batch_norm_backward", "_batch_norm_with_update", *_BATCH, 0.1, 1e-5)

_ATTENTION = "scaled_dot_product_attention"
_Q, _K = uniform(2, 4, 7, 12), uniform(2, 4, 9, 12)
_HIDING = uniform(7, 9).then(lambda x: x.tril(3).masked_fill(x.tril(3) == 0, -math.inf))
case(_ATTENTION, _Q, _K, _K)
case(f"{_ATTENTION}/causal", _Q, _K, _K, None, 0.0, True, grad=True)
case(f"{_ATTENTION}/bias", _Q, _K, _K, _HIDING, scale=0.3, grad=True)
case(f"{_ATTENTION}/dropout", _Q, _K, _K, mask(2, 1, 7, 9), 0.2, grad=True)
case(f"{_ATTENTION}/grouped", _Q, *[uniform(2, 2, 9, 12)] * 2, enable_gqa=True, grad=True)
case(f"{_ATTENTION}/shared-keys", _Q, *[uniform(1, 4, 9, 12)] * 2, grad=True)
case(f"{_ATTENTION}/special", uniform(40, 9), rows(9), rows(9), mask(40, 12).then(lambda x: ~x))
case(
    f"{_ATTENTION}/tiled",
    *([uniform(1, 1, 400, 8)] * 3 + [None, 0.1, True]),
    grad=True,
    dtypes=["float32"],
)
case(f"_{_ATTENTION}_math", _Q, _K, _K, _HIDING, 0.2)
case("_scaled_dot_product_flash_attention_for_cpu", _Q, _K, _K, 0.0, True, grad=True)


def _slope_of_queries(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return torch.autograd.grad(y, q, q.detach(), create_graph=True)[0]


case(f"{_ATTENTION}/second-derivative", _Q, _K, _K, call=_slope_of_queries, grad=True)


def _capped(q: Tensor, k: Tensor, v: Tensor) -> Any:
    from torch.nn.attention.flex_attention import flex_attention  # its import takes seconds

    return flex_attention(q, k, v, lambda score, b, h, i, j: (score + (j - i) / 8).tanh())


case(f"{_ATTENTION}/flex", _Q, _K, _K, call=_capped, grad=True)


def _weights(*shapes: tuple[int, ...]) -> list[Recipe]:
    return [uniform(*shape, low=-0.5, high=0.5) for shape in shapes]


_TOKENS, _PROJECTIONS = uniform(2, 5, 8), _weights((24, 8), (24,), (8, 8), (8,))
case("_native_multi_head_attention", *[_TOKENS] * 3, 8, 2, *_PROJECTIONS)


def _self_attention(x: Tensor, padding: Tensor, *parameters: Tensor) -> Any:
    packed, packed_bias, weight, bias = parameters
    return torch.nn.functional.multi_head_attention_forward(
        x, x, x, 8, 2, packed, packed_bias, None, None, False, 0.2, weight, bias, True, padding
    )


case(f"{_ATTENTION}/layer", _TOKENS, mask(5, 2), *_PROJECTIONS, call=_self_attention, grad=True)
case(
    "_transformer_encoder_layer_fwd",
    *(_TOKENS, 8, 2, *_PROJECTIONS, True, False, 1e-5),
    *_weights(*[(8,)] * 4, (12, 8), (12,), (8, 12), (8,)),
)


def _recurrent(name: str, gates: int) -> None:
    def state(*shape: int) -> Any:
        return [uniform(*shape)] * 2 if name == "lstm" else uniform(*shape)

    one = _weights((4 * gates, 4), (4 * gates, 4), (4 * gates,), (4 * gates,))
    sizes = listed([3, 2]).on_cpu()
    case(f"{name}_cell", uniform(3, 4), state(3, 4), *one, grad=True)
    options = True, 2, 0.25, True, False, True
    case(f"{name}.input", uniform(3, 2, 4), state(2, 3, 4), one * 2, *options, grad=True)
    case(f"{name}.data", uniform(5, 4), sizes, state(2, 3, 4), one * 2, True, 1, 0.0, False, True)


for _name, _gates in ("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4):
    _recurrent(_name, _gates)
