"""Backward passes that start on the other side of the switch."""

import concurrent.futures
import gc

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.dispatch.switch import backward, graphs
from support.inputs.probes import CANCELS, is_exact


@pytest.fixture
def w():
    gc.freeze()  # other tests' objects would only take time
    yield torch.ones(1, 1, requires_grad=True)
    gc.unfreeze()


def loss_of(w):
    """Its exact gradient is 1, and stock's is 0."""
    return F.linear(torch.tensor(CANCELS)[:, None], w).sum()


def gradient(loss, w):
    return torch.autograd.grad(loss, w, retain_graph=True)[0].item()


def test_each_way_of_asking_after_the_block(w):
    before = loss_of(w)
    with samebits.enabled():
        loss = loss_of(w)
        _, pull_back = torch.func.vjp(loss_of, w.detach())
    assert gradient(loss, w) == gradient(torch.autograd.graph.get_gradient_edge(loss), w) == 1
    assert pull_back(torch.tensor(1.0))[0].item() == 1
    with samebits.stock():
        assert gradient(loss, w) == 0
    assert gradient(before, w) == gradient(loss_of(w), w) == 0
    (loss * 4 + 1).backward()
    assert w.grad.item() == 4 and not samebits.is_enabled()


def test_the_graph_and_the_pass_may_be_in_other_threads(w):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with samebits.enabled():
            mine = loss_of(w)
        assert pool.submit(gradient, mine, w).result() == 1
        with samebits.enabled():
            theirs = pool.submit(loss_of, w).result()
        whole = pool.submit(samebits.enabled()(loss_of), w).result()
    assert gradient(theirs * 1, w) == gradient(whole, w) == 1


def test_a_stock_graph_gets_our_kernels_while_the_switch_is_on(w):
    loss = loss_of(w)
    with samebits.enabled():
        assert gradient(loss, w) == 1


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_recomputation_repeats_the_forward_pass(w, use_reentrant):
    seen = []

    def layer(w):
        seen.append(is_exact())
        return loss_of(w.square())

    def forward():
        return checkpoint(layer, w, use_reentrant=use_reentrant)

    with samebits.enabled():
        late, asked_in_stock = forward(), forward()
        samebits.stock()(forward)().backward()
        with samebits.stock():
            asked_in_stock.backward()
    w.grad = None
    late.backward()
    assert seen == [True, True, False, False, True, True] and w.grad.item() == 2


def test_a_stock_program_is_soon_left_alone_and_old_graphs_are_then_refused(w, monkeypatch):
    monkeypatch.setattr(backward, "_PATIENCE", 20)
    with samebits.enabled():
        loss = loss_of(w)
    assert [gradient(loss_of(w), w) for _ in range(10)] == [0] * 10
    assert not graphs.are_remembered()
    assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward
    with pytest.raises(samebits.UnsupportedOpError, match=r"SumBackward0.*samebits\.enabled"):
        gradient(loss * 2, w)
    with samebits.enabled():
        assert gradient(loss, w) == 1
