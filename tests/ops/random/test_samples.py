"""Under `per_sample`, a row is what its sample draws alone after `torch.manual_seed`."""

import asyncio
import io
import threading

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import samebits
from support.oracles.oracle import BF16, assert_same_bits, data

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore:Singular sample")]
SEEDS = [11, -5, 2**64 - 1]


def attend(x, **options):
    return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.4, **options)


def without_graph(function):
    return lambda x: function(x.detach())


def filled(name, *args):
    return lambda x: getattr(x.detach().clone(), name)(*args)


def sampled(kind, *sample_shape):
    return lambda x: kind(x.detach()).sample(sample_shape)


# Each takes values in (0, 1) of shape (samples, 3, 5, 3).
DRAWS = {
    **{name: filled(name) for name in ("uniform_", "normal_", "log_normal_", "exponential_")},
    **{name: filled(name) for name in ("cauchy_", "random_", "bernoulli_")},
    "geometric_": filled("geometric_", 0.1),
    "short randn": lambda x: torch.randn(len(x), 3),
    "one randn": lambda x: torch.randn(len(x)),
    "complex randn": lambda x: torch.randn(len(x), 9, dtype=torch.complex64),
    "randint": lambda x: torch.randint(2**40, (len(x), 7)),
    "channels last": lambda x: torch.randn_like(x.contiguous(memory_format=torch.channels_last)),
    "samples innermost": lambda x: torch.randn_like(x.movedim(0, 3).contiguous().movedim(3, 0)),
    "with gaps": lambda x: torch.zeros(len(x), 80)[:, ::2].normal_(),
    "with a gap after each": lambda x: torch.zeros(len(x), 80)[:, :40].normal_(),
    "normal": lambda x: torch.normal(x, x),
    "bernoulli": without_graph(torch.bernoulli),
    "multinomial": lambda x: torch.multinomial(x.flatten(1), 4),
    "one token": lambda x: torch.multinomial(x.flatten(1), 1),
    "with replacement": lambda x: torch.multinomial(x.flatten(1), 50, True),
    "poisson": without_graph(lambda x: torch.poisson(x * 30)),
    "binomial": without_graph(lambda x: torch.binomial(torch.full_like(x, 60), x)),
    "gamma": torch._standard_gamma,
    "dirichlet": without_graph(torch._sample_dirichlet),
    "rrelu": lambda x: functional.rrelu(x - 0.5, training=True),
    "gumbel_softmax": functional.gumbel_softmax,
    "fractional pooling": lambda x: functional.fractional_max_pool2d(x, 2, (3, 2)),
    "trunc_normal_": lambda x: nn.init.trunc_normal_(torch.empty_like(x), a=-1, b=1),
    "dropout": functional.dropout,
    "bfloat16 dropout": lambda x: functional.dropout(x.to(BF16)),
    "dropout2d": functional.dropout2d,
    "alpha_dropout": lambda x: functional.alpha_dropout(x, training=True),
    "attention": attend,
    "causal attention": lambda x: attend(x, is_causal=True),
    "attention without a graph": without_graph(attend),
    "attention without heads": lambda x: attend(x[:, 0]),
    "attention in five dimensions": lambda x: attend(torch.stack([x, x * 2], 1)),
    "grouped attention": lambda x: functional.scaled_dot_product_attention(
        x, x[:, :1], x[:, :1], dropout_p=0.4, enable_gqa=True
    ),
    "attention's weights": lambda x: torch._scaled_dot_product_attention_math(x, x, x, None, 0.4)[
        1
    ],
    "stacked GRU": lambda x: torch.gru(
        x[:, 0], x.new_zeros(2, len(x), 3), [data(1, 9, 3)] * 4, False, 2, 0.4, True, False, True
    )[0],
    "Wishart": sampled(lambda x: distributions.Wishart(x[:, 0, 0, 0] + 5, torch.eye(3))),
    "Normal": lambda x: distributions.Normal(x, x).rsample(),
    "Beta": lambda x: distributions.Beta(x, x).rsample(),
    "StudentT": sampled(distributions.StudentT),
    "Categorical": sampled(distributions.Categorical),
    "OneHotCategorical": sampled(distributions.OneHotCategorical),
    "one Categorical": lambda x: distributions.Categorical(torch.ones(9)).sample((len(x), 4)),
    "Multinomial": sampled(lambda x: distributions.Multinomial(3, x)),
    "VonMises": sampled(lambda x: distributions.VonMises(x, x)),
}


def chances(rows=3):
    return (data(0, rows, 3, 5, 3).abs() * 0.9 + 0.05).requires_grad_()


def run(draw, x):
    """Twice, and then a draw that shows where the generators are."""
    return [draw(x), draw(x), torch.randn(len(x), 3)]


def with_gradient(results, x):
    if not results[0].requires_grad:
        return results
    loss = sum(y.square().sum() for y in results[:2])
    return [*results, *torch.autograd.grad(loss, x)]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_row_is_what_its_sample_draws_alone(draw):
    x, before = chances(), torch.get_rng_state()
    with samebits.per_sample(SEEDS):
        batch = run(draw, x)
    batch = with_gradient(batch, x)
    assert torch.equal(torch.get_rng_state(), before)
    for i, seed in enumerate(SEEDS):
        row = x[i : i + 1].detach().requires_grad_()
        torch.manual_seed(seed)
        for got, want in zip(batch, with_gradient(run(draw, row), row), strict=True):
            assert_same_bits(got[i : i + 1], want)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_seeds", [None, [1, 2]])
def test_checkpoints_repeat_the_draws_wherever_backward_runs(reentrant, backward_seeds):
    def layer(x):
        return attend(functional.dropout(x).sin()) * torch.randn(len(x), 1, 1, 1)

    def results(call):
        x = chances()
        with samebits.per_sample(SEEDS):
            loss = call(layer, call(layer, x)).square().sum()
        with samebits.per_sample(backward_seeds) if backward_seeds else samebits.enabled():
            torch.manual_seed(0)
            (loss + call(layer, x[:2]).sum()).backward()
            return x.grad, torch.rand(2, 4)

    want = results(lambda f, x: f(x))
    got = results(lambda f, x: checkpoint(f, x, use_reentrant=reentrant))
    assert samebits.fingerprint(got) == samebits.fingerprint(want)
    assert torch.rand(5).shape == (5,)


def alone(seed, count):
    return torch.rand(count, generator=torch.Generator().manual_seed(seed))


def test_vmap_gives_each_sample_its_own_draws():
    x = chances().detach()
    for draw in (functional.dropout, attend, torch.rand_like):
        with samebits.per_sample(SEEDS):
            want = draw(x)
        with samebits.per_sample(SEEDS):
            assert_same_bits(torch.vmap(draw, randomness="different")(x), want)


def test_blocks_nest_and_a_given_generator_is_left_to_itself():
    with samebits.per_sample([1, 2]):
        first = torch.rand(2, 3)
        with pytest.raises(KeyError), samebits.per_sample(torch.tensor([3])):
            assert_same_bits(torch.rand(1, 4)[0], alone(3, 4))
            raise KeyError
        own = alone(2, 6)
        assert_same_bits(torch.cat([first, torch.rand(2, 3)], 1)[1], own)


def test_the_global_state_and_seed_reach_every_sample():
    with samebits.per_sample(np.array([1, 2])):
        torch.rand(2, 3)
        torch.save(torch.get_rng_state(), file := io.BytesIO())
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(9)
            assert_same_bits(torch.rand(2, 4), alone(9, 4).expand(2, 4))
        want = torch.rand(2, 3)
        assert_same_bits(want[0], alone(1, 6)[3:])
        torch.set_rng_state(torch.load(io.BytesIO(file.getvalue())))
        assert_same_bits(torch.rand(2, 3), want)


class Noisy:
    def __len__(self):
        return 6

    def __getitem__(self, i):
        return torch.rand(3) + i


def test_a_loader_draws_as_it_does_outside():
    def epoch():
        torch.default_generator.manual_seed(0)
        return torch.cat(list(DataLoader(Noisy(), batch_size=3, shuffle=True)))

    with samebits.per_sample(SEEDS):
        inside = epoch()
        assert_same_bits(torch.rand(3, 2)[0], alone(SEEDS[0], 2))
    assert_same_bits(inside, epoch())


@pytest.mark.parametrize("outer_seeds", [None, SEEDS])
def test_requests_that_stream_in_turn_keep_their_seeds(outer_seeds):
    def stream(seed):
        with samebits.per_sample([seed]):
            for _ in range(3):
                with torch.random.fork_rng(devices=[]), samebits.per_sample([0, 0]):
                    torch.rand(2)
                yield torch.rand(1)

    torch.manual_seed(SEEDS[0])
    with samebits.per_sample(outer_seeds) if outer_seeds else samebits.enabled():
        steps = [
            (a, b, torch.rand(3 if outer_seeds else 1)[:1])
            for a, b in zip(stream(1), stream(2), strict=True)
        ]
    for seed, draws in zip([1, 2, SEEDS[0]], zip(*steps, strict=True), strict=True):
        assert_same_bits(torch.cat(draws), alone(seed, 3))


def test_dropout_in_packed_sequences_is_refused():
    layer, x = nn.GRU(1, 2, 2, dropout=0.5), nn.utils.rnn.pack_sequence(torch.ones(3, 1).split(2))
    with samebits.per_sample([1, 2]), pytest.raises(samebits.UnsupportedOpError, match="packed"):
        layer(x)


def test_other_threads_and_tasks_are_outside():
    async def request(seed):
        with samebits.per_sample([seed]):
            await asyncio.sleep(0)
            return torch.rand(1, 4)[0]

    async def serve():
        return await asyncio.gather(request(1), request(2))

    assert_same_bits(torch.stack(asyncio.run(serve())), torch.stack([alone(1, 4), alone(2, 4)]))
    found = []
    torch.manual_seed(3)
    with samebits.per_sample(SEEDS):
        thread = threading.Thread(target=lambda: found.append(torch.rand(3)))
        thread.start()
        thread.join()
    assert_same_bits(found[0], alone(3, 3))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.rand(()),
        lambda: torch.randn(6, 3),
        lambda: torch.randn((), dtype=torch.complex64),
        lambda: torch.randperm(3),
        lambda: samebits.distributed.backward(nn.Identity(), torch.sum, [torch.ones(3)]),
        lambda: torch.multinomial(torch.ones(3), 1),
        lambda: torch.multinomial(torch.ones(2, 3), 2, True),
        lambda: torch._sample_dirichlet(torch.ones(3)),
        lambda: torch.poisson(torch.ones(1, 3)),
        lambda: functional.dropout(torch.ones(4, 3)),
        lambda: functional.rrelu(torch.ones(4, 3), training=True),
        lambda: attend(torch.ones(2, 3, 3, 3)),
        lambda: attend(torch.ones(3, 3)),
        lambda: distributions.Categorical(torch.ones(3)).sample(),
        lambda: distributions.Multinomial(3, torch.ones(4)).sample(),
    ],
)
def test_a_draw_without_a_row_for_each_seed_raises_and_takes_nothing(draw):
    with samebits.per_sample(SEEDS):
        with pytest.raises(RuntimeError, match="per_sample was given 3 seeds, but"):
            draw()
        assert_same_bits(torch.rand(3, 2)[0], alone(SEEDS[0], 2))


@pytest.mark.parametrize(
    ("seeds", "error"),
    [
        *((seeds, TypeError) for seeds in (5, None, "12", {1, 2}, [1.0], [True], [[1]], [None])),
        *((seeds, TypeError) for seeds in (torch.tensor(5), torch.ones(2), np.eye(2, dtype=int))),
        *((seeds, TypeError) for seeds in ({0: 11, 1: 22}, b"12", [np.ones(2, dtype=int)])),
        *(([torch.tensor(seed)], TypeError) for seed in (True, 1.5, [1, 2])),
        *((seeds, ValueError) for seeds in ([], [2**64], [-(2**63) - 1])),
    ],
)
def test_bad_seeds(seeds, error):
    with pytest.raises(error, match="per_sample expects"), samebits.per_sample(seeds):
        pass


def test_seeds_may_be_integers_of_any_library():
    with samebits.per_sample([np.uint64(1), torch.tensor(2), np.array(3)]):
        assert_same_bits(torch.rand(3, 4), torch.stack([alone(seed, 4) for seed in (1, 2, 3)]))


def test_it_needs_samebits_on():
    samebits.disable()
    with pytest.raises(RuntimeError, match="enable"), samebits.per_sample([1]):
        pass
