"""What all samplers share: how they use the generator, and what their bits do not depend on."""

import threading

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.ops.random.keys import next_key
from samebits.primitives import cpu
from support.oracles import random_oracle
from support.oracles.oracle import FLOATS, assert_same_bits, data, scattered, tensor

# Each takes values in (0, 1), which it may overwrite.
SAMPLERS = {
    "uniform_": lambda x, **g: x.uniform_(-1, 3, **g),
    "normal_": lambda x, **g: x.normal_(**g),
    "normal": lambda x, **g: torch.normal(x, x, **g),
    "log_normal_": lambda x, **g: x.log_normal_(**g),
    "exponential_": lambda x, **g: x.exponential_(**g),
    "cauchy_": lambda x, **g: x.cauchy_(**g),
    "geometric_": lambda x, **g: x.geometric_(0.1, **g),
    "random_": lambda x, **g: x.random_(**g),
    "randint": lambda x, **g: torch.randint(-5, 50, x.shape, dtype=x.dtype, **g),
    "bernoulli_": lambda x, **g: x.bernoulli_(**g),
    "bernoulli": torch.bernoulli,
    "multinomial": lambda x, **g: torch.multinomial(x, 5, **g),
    "multinomial with replacement": lambda x, **g: torch.multinomial(x, 5, True, **g),
    "poisson": lambda x, **g: torch.poisson(x * 30, **g),
    "binomial": lambda x, **g: torch.binomial(torch.full_like(x, 60), x, **g),
    "gamma": lambda x, **g: torch._standard_gamma(x * 2, **g),
    "dirichlet": torch._sample_dirichlet,
    "rrelu": lambda x, **g: torch.rrelu(x - 0.5, training=True, **g),
}
KEYED = ["bernoulli_", "poisson", "binomial", "gamma", "dirichlet"]
each_keyed_sampler = pytest.mark.parametrize("sample", [SAMPLERS[k] for k in KEYED], ids=KEYED)


def seeded(seed=5):
    return torch.Generator().manual_seed(seed)


def test_keys_are_the_generators_raw_stream(on):
    torch.manual_seed(3)
    assert [next_key() for _ in range(400)] == random_oracle.keys(3, 400)


@each_keyed_sampler
@pytest.mark.parametrize("rows", [0, 1, 40])
def test_a_call_takes_one_key_from_its_generator(on, sample, rows):
    x, generator = data(0, rows, 9).abs(), seeded()
    torch.manual_seed(5)
    own = sample(x.clone(), generator=generator)
    assert_same_bits(sample(x.clone()), own)
    assert next_key(generator) == next_key() == random_oracle.keys(5, 2)[1]


@each_keyed_sampler
@pytest.mark.parametrize("dtype", FLOATS)
def test_layout_and_later_rows_change_nothing(on, sample, dtype):
    x = data(1, 30, 11, dtype=dtype).abs()
    whole = sample(x.clone(), generator=seeded())
    assert_same_bits(sample(scattered(x, seed=1), generator=seeded()), whole)
    assert_same_bits(sample(x.T.contiguous().T, generator=seeded()), whole)
    assert_same_bits(sample(x[:3].clone(), generator=seeded()), whole[:3])


def test_instruction_sets_and_threads_change_nothing(monkeypatch):
    x, before, results = data(2, 200, 171).abs(), torch.get_num_threads(), []
    try:
        for threads, name in enumerate([*cpu.runnable(), cpu.runnable()[-1]], start=1):
            monkeypatch.setenv("SAMEBITS_KERNELS", name)
            torch.set_num_threads(threads)
            with samebits.enabled():
                assert cpu.instruction_set == name
                results.append([f(x.clone(), generator=seeded()) for f in SAMPLERS.values()])
    finally:
        torch.set_num_threads(before)
        monkeypatch.undo()
        cpu.select()
    for others in results[1:]:
        for got, want in zip(others, results[0], strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize("sample", SAMPLERS.values(), ids=SAMPLERS)
def test_a_given_generator_takes_the_place_of_the_default_one(on, sample):
    x, generator = data(0, 7, 9).abs(), seeded()
    torch.manual_seed(5)
    own = sample(x.clone(), generator=generator)
    assert_same_bits(sample(x.clone()), own)
    assert torch.equal(generator.get_state(), torch.get_rng_state())


def test_threads_that_share_a_generator_share_out_its_words(on):
    generator, found = seeded(), []

    def draw():
        for _ in range(6):  # long enough for a kernel to let other threads run
            found.append(torch.rand(100_000, generator=generator)[:4].tolist())

    threads = [threading.Thread(target=draw) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(torch.rand(24, 100_000, generator=seeded())[:, :4].tolist())


def test_states_are_saved_and_restored(on):
    state = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        first = torch.randn(9)
    assert_same_bits(torch.randn(9), first)
    assert not torch.equal(torch.randn(9), first)
    torch.set_rng_state(state)
    assert_same_bits(torch.randn(9), first)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask_again(on, reentrant):
    x = torch.ones(200, requires_grad=True)
    y = checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=reentrant)
    y.sum().backward()
    assert_same_bits(x.grad, 2 * y.detach())


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(str(op))
        return op(*args, **kwargs or {})


def test_modes_and_transforms_do_not_see_the_state(on):
    z = random_oracle.normals_in_pairs(random_oracle.uniforms(1, 6, np.float64))
    want, ones, func = tensor(z.tolist(), torch.float32), torch.ones(6), torch.func

    def noisy(x):
        return x * torch.randn(x.shape, device="cpu")

    def inside(context):
        with context:
            return torch.randn(6, device="cpu")

    recorder = Recorder()
    for draw in [
        lambda: inside(recorder),
        lambda: inside(torch.inference_mode()),
        lambda: inside(torch.device("meta")),
        lambda: inside(torch.autocast("cpu")),
        lambda: func.grad(lambda x: noisy(x).sum())(ones),
        lambda: func.jvp(noisy, (ones,), (ones,))[1],
        lambda: func.functionalize(lambda x: x.clone().normal_())(ones),
        lambda: func.vmap(noisy, randomness="same")(ones.expand(2, 6))[1],
        lambda: func.vmap(noisy, randomness="different")(ones.view(2, 3)).view(6),
    ]:
        torch.manual_seed(1)
        assert_same_bits(draw(), want)
    assert recorder.ops == ["aten.randn.default"]
