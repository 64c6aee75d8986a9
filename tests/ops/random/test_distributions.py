"""The draws have the distributions that they should. Seeds are fixed, so no test is flaky."""

import collections
import itertools
import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions

import samebits
from support.oracles.oracle import F32, F64

N = 50_000
SIGNIFICANCE = 1e-4


@pytest.fixture(autouse=True)
def _seeded(on):
    torch.manual_seed(0)


def assert_follows(x, distribution):
    """Kolmogorov and Smirnov's test, with each atom of a discrete distribution spread evenly."""
    x = x.double().numpy()
    levels = distribution.cdf(x)
    if hasattr(distribution, "pmf"):
        levels -= np.random.default_rng(0).random(len(x)) * distribution.pmf(x)
    assert stats.kstest(levels, "uniform").pvalue > SIGNIFICANCE


def assert_frequencies(outcomes, probabilities):
    seen = collections.Counter(map(tuple, outcomes))
    assert set(seen) == set(probabilities)
    expected = [p * len(outcomes) for p in probabilities.values()]
    assert stats.chisquare([seen[k] for k in probabilities], expected).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("method", "parameters", "distribution"),
    [
        ("uniform_", (-2, 5), stats.uniform(-2, 7)),
        ("normal_", (1, 3), stats.norm(1, 3)),
        ("log_normal_", (0.5, 2), stats.lognorm(2, scale=math.exp(0.5))),
        ("exponential_", (4,), stats.expon(scale=0.25)),
        ("cauchy_", (1, 2), stats.cauchy(1, 2)),
        ("geometric_", (0.2,), stats.geom(0.2)),
        ("bernoulli_", (0.3,), stats.bernoulli(0.3)),
        ("random_", (-3, 11), stats.randint(-3, 11)),
    ],
)
def test_fills(dtype, method, parameters, distribution):
    assert_follows(getattr(torch.empty(N, dtype=dtype), method)(*parameters), distribution)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_normals_have_tails_and_are_independent(dtype):
    z, later = (torch.randn(2_000_000, dtype=dtype).numpy() for _ in range(2))
    edges = [-math.inf, -4, -3.5, -3, -2, -1, -1e-3, 0, 1e-3, 1, 2, 3, 3.5, 4, math.inf]
    expected = np.diff(stats.norm.cdf(edges)) * len(z)
    assert stats.chisquare(np.histogram(z, edges)[0], expected).pvalue > SIGNIFICANCE
    for a, b in [(z[::2], z[1::2]), (z[1:-1:2], z[2::2]), (z[:-4], z[4:]), (z, later)]:
        cells = [np.floor(stats.norm.cdf(x[:N]) * 8).astype(int).tolist() for x in (a, b)]
        even = dict.fromkeys(itertools.product(range(8), repeat=2), 1 / 64)
        assert_frequencies(list(zip(*cells, strict=True)), even)


def test_a_wide_range_of_integers_is_even():
    low, high = -(2**50), 2**49  # stock's remainders are uneven by at most (high - low) / 2^64
    assert_follows(torch.randint(low, high, (N,)), stats.uniform(float(low), float(high - low)))


def test_permutations_are_equally_likely():
    outcomes = [torch.randperm(4).tolist() for _ in range(2000)]
    assert_frequencies(outcomes, dict.fromkeys(itertools.permutations(range(4)), 1 / 24))


def test_multinomial():
    p = {0: 0.1, 2: 0.6, 3: 0.3}
    weights = torch.tensor([1.0, 0, 6, 3, 0]).expand(N, 5)
    pairs = {(a, b): p[a] * p[b] for a in p for b in p}
    assert_frequencies(torch.multinomial(weights, 2, True).tolist(), pairs)
    distinct = {(a, b): both / (1 - p[a]) for (a, b), both in pairs.items() if a != b}
    assert_frequencies(torch.multinomial(weights, 2).tolist(), distinct)


def full(value):
    return torch.full((N,), value, dtype=F64)


@pytest.mark.parametrize("rate", [0.01, 3, 9.99, 10, 40, 1e4, 1e9])
def test_poisson(rate):
    assert_follows(torch.poisson(full(rate)), stats.poisson(rate))


@pytest.mark.parametrize(
    ("count", "p"), [(1, 0.3), (19, 0.5), (20, 0.5), (99, 0.93), (1000, 0.7), (10**12, 2e-11)]
)
def test_binomial(count, p):
    assert_follows(torch.binomial(full(count), full(p)), stats.binom(count, p))


@pytest.mark.parametrize("alpha", [0.03, 0.5, 1, 7, 1e8])
def test_gamma(alpha):
    assert_follows(torch._standard_gamma(full(alpha)), stats.gamma(alpha))


def test_dirichlet():
    alphas = [0.05, 1, 4.5]
    shares = torch._sample_dirichlet(torch.tensor(alphas, dtype=F64).expand(N, 3))
    for i, alpha in enumerate(alphas):
        assert_follows(shares[:, i], stats.beta(alpha, sum(alphas) - alpha))


QUANTILES = [1e-6, 0.1, 0.5, 0.7, 0.9, 1 - 1e-6]


def assert_slopes(gradient, reference, points):
    with mpmath.workdps(40):
        want = [float(reference(*map(mpmath.mpf, point))) for point in points]
    np.testing.assert_allclose(gradient(*torch.tensor(points, dtype=F64).T), want, rtol=1e-6)


def test_gamma_gradient():
    def slope(a, x):
        change = mpmath.diff(lambda a: mpmath.gammainc(a, 0, x, regularized=True), a, h=a * 1e-9)
        return -change * mpmath.gamma(a) * mpmath.exp(x) / x ** (a - 1)

    alphas = [1e-3, 0.05, 0.5, 1, 2.5, 10, 300, 1e4]
    points = [(a, x) for a in alphas for x in [*stats.gamma.ppf(QUANTILES, a), a + 1] if x > 1e-300]
    assert_slopes(torch._standard_gamma_grad, slope, points)


def test_beta_gradient():
    def slope(x, a, total):
        b = total - a
        change = mpmath.diff(lambda a: mpmath.betainc(a, b, 0, x, regularized=True), a, h=a * 1e-9)
        return -change * mpmath.beta(a, b) / (x ** (a - 1) * (1 - x) ** b)

    pairs = itertools.product([0.01, 0.5, 3, 40, 1000], repeat=2)
    points = [(x, a, a + b) for a, b in pairs for x in stats.beta.ppf(QUANTILES, a, b)]
    assert_slopes(torch._dirichlet_grad, slope, [p for p in points if 1e-300 < p[0] < 1])


@pytest.mark.parametrize(
    "family",
    [
        lambda t: distributions.Gamma(t, 2.0),
        lambda t: distributions.Beta(t, 2.0),
        lambda t: distributions.Beta(0.2, t),
        lambda t: distributions.Chi2(t),
        lambda t: distributions.Exponential(t),
        lambda t: distributions.LogNormal(t, 0.5),
    ],
)
def test_reparameterised_gradients_are_unbiased(family):
    t = torch.full((4000,), 0.7, requires_grad=True)
    (slopes,) = torch.autograd.grad(family(t).rsample().sum(), t)
    (want,) = torch.autograd.grad(family(t).mean.sum(), t)
    assert stats.ttest_1samp(slopes.numpy(), want[0].item()).pvalue > SIGNIFICANCE


def test_gradients_at_extreme_parameters():
    huge = torch.tensor([1e12, 1e30])
    assert torch._standard_gamma_grad(huge, huge).tolist() == [1, 1]
    alphas = torch.tensor([[1e-4, 1e4], [1e-9, 1], [1e-4, 1e-4]], requires_grad=True)
    distributions.Dirichlet(alphas).rsample((99,))[..., 0].sum().backward()
    assert alphas.grad.isfinite().all()
    # As the second parameter goes to 0 and x to 1, the slope tends to trigamma(alpha).
    x, alpha = torch.tensor([1 - 2**-24]), torch.ones(1)
    assert torch._dirichlet_grad(x, alpha, alpha).item() == pytest.approx(math.pi**2 / 6, rel=1e-5)


def _families():
    """An instance of each of PyTorch's distributions, as a function of three positive numbers."""
    d = distributions

    def cov(t):
        return torch.diag(t) + 0.1

    def of_two(name):
        return lambda t: getattr(d, name)(t + 6, t + 5)

    one = """Chi2 Dirichlet Exponential HalfCauchy HalfNormal Poisson StudentT Categorical Geometric
        OneHotCategorical OneHotCategoricalStraightThrough Bernoulli ContinuousBernoulli"""
    two = """Beta Cauchy FisherSnedecor Gamma Gumbel InverseGamma Kumaraswamy Laplace LogNormal
        LogisticNormal Normal Pareto VonMises Weibull"""
    return {
        **{name: getattr(d, name) for name in one.split()},
        **{name: of_two(name) for name in two.split()},
        "Binomial": lambda t: d.Binomial(40, t),
        "GeneralizedPareto": lambda t: d.GeneralizedPareto(t, t, t),
        "LKJCholesky": lambda t: d.LKJCholesky(3, t),
        "LowRankMultivariateNormal": lambda t: d.LowRankMultivariateNormal(t, t[:, None], t),
        "MixtureSameFamily": lambda t: d.MixtureSameFamily(d.Categorical(t), d.Normal(t, t)),
        "Multinomial": lambda t: d.Multinomial(9, t),
        "MultivariateNormal": lambda t: d.MultivariateNormal(t, cov(t)),
        "NegativeBinomial": lambda t: d.NegativeBinomial(t + 6, t),
        "RelaxedBernoulli": lambda t: d.RelaxedBernoulli(t[0], t),
        "RelaxedOneHotCategorical": lambda t: d.RelaxedOneHotCategorical(t[0], t),
        "Uniform": lambda t: d.Uniform(-t, t),
        "Wishart": lambda t: d.Wishart(t[0] + 6, cov(t)),
    }


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize("name", _families())
def test_each_distribution_samples_and_differentiates_as_in_stock(name):
    t = torch.tensor([0.8, 0.3, 0.55], requires_grad=True)
    distribution = _families()[name](t)
    # In stock too, Wishart's retries overwrite a mask that its backward pass needs.
    options = {"max_try_correction": 0} if name == "Wishart" else {}
    x = (
        distribution.rsample((1500,), **options)
        if distribution.has_rsample
        else distribution.sample((1500,))
    )
    (gradient,) = torch.autograd.grad(distribution.log_prob(x).sum() + x.sum(), t)
    assert gradient.isfinite().all()
    with samebits.stock():
        theirs = distribution.sample((1500,))
    assert (x.shape, x.dtype) == (theirs.shape, theirs.dtype)
    last = [draws.detach().reshape(1500, -1)[:, -1].numpy() for draws in (x, theirs)]
    assert stats.ks_2samp(*last, method="asymp").pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    "name",
    [
        "uniform",
        "normal",
        "trunc_normal",
        "xavier_uniform",
        "kaiming_normal",
        "orthogonal",
        "sparse",
    ],
)
def test_initialisers_agree_with_stock_in_distribution(name):
    def initialised():
        sparsity = [0.3] if name == "sparse" else []
        return getattr(torch.nn.init, f"{name}_")(torch.empty(60, 40), *sparsity).flatten().numpy()

    ours = initialised()
    with samebits.stock():
        assert stats.ks_2samp(ours, initialised(), method="asymp").pvalue > SIGNIFICANCE
