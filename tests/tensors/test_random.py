"""Random numbers have the right distributions, and follow seeds and saved states."""

import copy
import math

import numpy as np
import pytest

import framework as fw

N = 20_000

# A sampler, with the mean and the variance of its distribution.
SAMPLERS = {
    "rand": (lambda **how: fw.rand(N, **how), 0.5, 1 / 12),
    "randn": (lambda **how: fw.randn(N, **how), 0, 1),
    "randn_like": (lambda **how: fw.randn_like(fw.empty(N), **how), 0, 1),
    "normal": (lambda **how: fw.normal(3, 2, (N,), **how), 3, 4),
    "normal of tensors": (lambda **how: fw.normal(fw.full((N,), 3.0), fw.tensor(2.0), **how), 3, 4),
    "randint": (lambda **how: fw.randint(-2, 5, (N,), **how), 1, 4),
    "randint_like": (lambda **how: fw.randint_like(fw.empty(N), 7, **how), 3, 4),
    "bernoulli": (lambda **how: fw.bernoulli(fw.full((N,), 0.2), **how), 0.2, 0.16),
    "bernoulli_": (lambda **how: fw.empty(N, dtype=fw.bool).bernoulli_(0.8, **how), 0.8, 0.16),
    "exponential_": (lambda **how: fw.empty(N).exponential_(2, **how), 0.5, 0.25),
    "normal_": (lambda **how: fw.empty(N).normal_(-1, 0.5, **how), -1, 0.25),
    "random_": (lambda **how: fw.empty(N).random_(7, **how), 3, 4),
    "uniform_": (lambda **how: fw.empty(N).uniform_(-3, 3, **how), 0, 3),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_moments(name):
    sample, mean, variance = SAMPLERS[name]
    values = sample().numpy().astype(np.float64)
    assert values.mean() == pytest.approx(mean, abs=4 * math.sqrt(variance / N))
    assert values.var() == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_generator_is_a_stream_of_its_own(name):
    sample, before = SAMPLERS[name][0], fw.get_rng_state()
    generator = fw.Generator().manual_seed(5)
    first, second = sample(generator=generator), sample(generator=generator)
    assert fw.equal(fw.get_rng_state(), before)
    assert not fw.equal(first, second)
    assert fw.equal(first, sample(generator=generator.manual_seed(5)))


def test_seeds_and_states_repeat_a_stream():
    assert fw.manual_seed(2**64 - 1).initial_seed() == fw.initial_seed() == 2**64 - 1
    first, state, second = fw.rand(3), fw.get_rng_state(), fw.rand(3)
    fw.set_rng_state(state)
    assert fw.equal(fw.rand(3), second)
    fw.manual_seed(2**64 - 1)
    assert fw.equal(fw.rand(3), first)


def test_a_copied_generator_goes_on_alone():
    generator = fw.Generator().manual_seed(1)
    copied = copy.deepcopy(generator)
    assert fw.equal(fw.rand(3, generator=generator), fw.rand(3, generator=copied))


def test_a_foreign_state_is_refused():
    with pytest.raises(RuntimeError, match="get_state"):
        fw.set_rng_state(fw.zeros(5056, dtype=fw.uint8))


@pytest.mark.parametrize("count", [50, 5000])
def test_randperm_is_a_permutation(count):
    order = fw.randperm(count).tolist()
    assert sorted(order) == list(range(count)) != order
    assert abs(np.corrcoef(order, range(count))[0, 1]) < 4 / count**0.5


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_the_weights(replacement):
    weights = fw.tensor([0.0, 1.0, 0.0, 3.0, 4.0, 0.0])
    drawn = fw.multinomial(weights.expand(N, 6), 2, replacement).numpy()
    shares = np.bincount(drawn[:, 0], minlength=6) / N
    np.testing.assert_allclose(shares, weights.numpy() / 8, atol=0.015)
    assert set(drawn.ravel()) == {1, 3, 4}
    assert (drawn[:, 0] == drawn[:, 1]).any() == replacement


def test_a_compiled_function_draws_what_eager_code_draws():
    def draw():
        return fw.rand(3), fw.randperm(5), fw.randperm(5000), *(fw.multinomial(fw.ones(9), 2, r) for r in (False, True))

    runs = []
    for function in (draw, fw.compile(draw)):
        fw.manual_seed(3)
        runs.append([[each.tolist() for each in function()] for _ in range(3)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


def test_the_default_generator_is_the_state_of_its_context():
    assert fw.manual_seed(1).state is fw.device("cpu").ctx.random_state
