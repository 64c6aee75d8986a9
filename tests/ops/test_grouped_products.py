import itertools

import pytest
import torch
import transformers
from transformers.integrations import moe

from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    assert_same_bits,
    data,
    exact_sum,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")

ENDS = [2, 2, 5]
# The factors' shapes, and for a group and its slice, where its factors and its result lie.
FORMS = {
    "rows": ((6, 7), (3, 7, 3), lambda g, s: ((s,), (g,), (s,))),
    "columns": ((3, 3, 7), (7, 6), lambda g, s: ((g,), (..., s), (..., s))),
    "terms": ((3, 6), (6, 7), lambda g, s: ((..., s), (s,), (g,))),
    "batch": ((3, 2, 7), (3, 7, 3), lambda g, s: ((g,), (g,), (g,))),
}


def product(a, b):
    pairs = itertools.product(a.tolist(), b.t().tolist())
    return tensor([exact_sum(zip(*p, strict=True)) for p in pairs], a.dtype, (len(a), b.shape[1]))


@pytest.mark.parametrize("dtype", [F32, BF16, F16], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_each_group_is_an_exact_product_and_the_rest_is_zero(form, dtype):
    *shapes, places = FORMS[form]
    a, b = (data(i, *shape, dtype=dtype, spread=6) for i, shape in enumerate(shapes))
    inputs = [scattered(x).requires_grad_() for x in (a, b)]
    ends = None if form == "batch" else torch.tensor(ENDS, dtype=torch.int32)
    y = torch._grouped_mm(*inputs, ends)
    grad = data(2, *y.shape, dtype=dtype)
    want, for_a, for_b = map(torch.zeros_like, (grad, a, b))
    for group, bounds in enumerate(itertools.pairwise([0, *ENDS])):
        in_a, in_b, in_y = places(group, slice(*bounds))
        want[in_y] = product(a[in_a], b[in_b])
        for_a[in_a] = product(grad[in_y], b[in_b].t())
        for_b[in_b] = product(a[in_a].t(), grad[in_y])
    for pair in zip((y, *torch.autograd.grad(y, inputs, grad)), (want, for_a, for_b), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("ends", [[3, 2, 5], [-1, 2, 5]])
def test_offsets_that_fall_are_rejected(ends):
    with pytest.raises(RuntimeError, match="must rise"):
        torch._grouped_mm(data(0, 6, 4), data(1, 3, 4, 4), torch.tensor(ends, dtype=torch.int32))


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_a_token_gets_one_result_from_its_experts_in_any_company_and_by_any_route(
    dtype, monkeypatch
):
    config = transformers.MixtralConfig(
        hidden_size=10, intermediate_size=7, num_local_experts=5, num_attention_heads=1
    )
    config._experts_implementation = "grouped_mm"
    block = transformers.models.mixtral.modeling_mixtral.MixtralSparseMoeBlock(config).to(dtype)
    for seed, parameter in enumerate(block.parameters()):
        parameter.data = data(seed, *parameter.shape, dtype=dtype)
    x, grad = (data(seed, 1, 9, 10, dtype=dtype) for seed in (7, 8))

    def run(tokens):
        chosen = x[:, tokens].requires_grad_()
        y = block(chosen)
        return y, *torch.autograd.grad(y, [chosen, *block.parameters()], grad[:, tokens])

    together = run(slice(None))
    for i in range(9):
        for alone, whole in zip(run(slice(i, i + 1))[:2], together, strict=False):
            assert_same_bits(alone, whole[:, i : i + 1])
    monkeypatch.setattr(moe, "_can_use_grouped_mm", lambda *_: False)
    for pair in zip(run(slice(None)), together, strict=True):
        assert_same_bits(*pair)
    config._experts_implementation = "batched_mm"
    assert_same_bits(block(x), together[0])
