"""Samples follow their distributions, compiled as eager, and bad parameters are refused."""

import math

import numpy as np
import pytest

import framework as fw
from framework import math as M
from framework.distributions import Bernoulli, Categorical, Independent, Normal, Uniform, kl_divergence, register_kl

KINDS = {
    "Bernoulli": lambda x: Bernoulli(logits=x),
    "Categorical": lambda x: Categorical(logits=x),
    "Independent": lambda x: Independent(Normal(x, 2.0), 1),
    "Normal": lambda x: Normal(x, x.exp()),
    "Uniform": lambda x: Uniform(x, 4.0),
}


@pytest.mark.parametrize("name", [name for name in KINDS if name != "Categorical"])
def test_samples_have_the_mean_and_the_spread(name):
    distribution = KINDS[name](fw.tensor([-1.0, 0.5], requires_grad=True))
    samples = distribution.sample((20_000,))
    assert samples.shape == (20_000, 2) and not samples.requires_grad
    np.testing.assert_allclose(samples.numpy().mean(0), distribution.mean.tolist(), atol=0.05)
    np.testing.assert_allclose(samples.numpy().std(0), distribution.stddev.tolist(), rtol=0.03)


def test_classes_come_as_often_as_their_weights_say():
    samples = Categorical(fw.tensor([[1.0, 0.0, 3.0], [0.0, 5.0, 0.0]])).sample((20_000,))
    assert samples.dtype == fw.int64 and samples[:, 1].tolist() == [1] * 20_000
    counts = np.bincount(samples[:, 0].numpy())
    assert counts[1] == 0 and counts[2] == pytest.approx(15_000, abs=250)


def test_rsample_is_differentiable():
    loc, scale = fw.tensor(1.0, requires_grad=True), fw.tensor(2.0, requires_grad=True)
    sample = Normal(loc, scale).rsample()
    sample.backward()
    assert (loc.grad.item(), scale.grad.item()) == pytest.approx((1, (sample.item() - 1) / 2))


def test_a_first_use_without_gradients_does_not_cut_the_graph():
    probs = fw.tensor([0.5], requires_grad=True)
    distribution = Bernoulli(probs)
    with fw.no_grad():
        distribution.entropy()
    distribution.log_prob(fw.ones(1)).backward()
    assert probs.grad.item() == pytest.approx(2)


@pytest.mark.parametrize("name", KINDS)
def test_a_compiled_policy_gradient_equals_the_eager_one_and_reads_no_value(name, monkeypatch):
    def step(x):
        distribution = KINDS[name](x)
        loss = (distribution.log_prob(distribution.sample()) + distribution.entropy()).sum()
        return fw.autograd.grad(loss + kl_divergence(distribution, KINDS[name](x - 1)).sum(), x)[0]

    x, runs = fw.tensor([[-1.0, 0.5, 0.0], [0.2, 0.3, 2.0]], requires_grad=True), []
    for function in (step, fw.compile(step)):
        fw.manual_seed(1)
        with monkeypatch.context() as patched:
            patched.setattr(M, "download", None)
            grads = [function(x) for _ in range(3)]
        runs.append([grad.tolist() for grad in grads])
    np.testing.assert_allclose(*runs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: Normal(x, x - 1), "positive scale"),
        (lambda x: Normal(x * math.nan, 1), "no NaN"),
        (lambda x: Normal(x, 1).log_prob(x * math.nan), "real values"),
        (lambda x: Uniform(x, x), "low below high"),
        (lambda x: Uniform(0, x).log_prob(x * 2), "from low to high"),
        (lambda x: Bernoulli(x * 2), "from 0 to 1"),
        (lambda x: Bernoulli(x).log_prob(x / 2), "0 or 1"),
        (lambda x: Bernoulli(x, x), "exactly one"),
        (lambda x: Categorical(x * 0), "not all 0"),
        (lambda x: Categorical(logits=x * -math.inf), "finite logit"),
        (lambda x: Categorical(x).log_prob(x * 2), "from 0 to 1"),
        (lambda x: Categorical([0.5, 0.5]), "takes a tensor"),
        (lambda x: Independent(Normal(x, 1), 2), "2 event axes"),
    ],
)
def test_bad_arguments_are_refused(make, message, wrap):
    with pytest.raises(ValueError, match=message):
        wrap(make)(fw.ones(2))


def test_checks_can_be_turned_off():
    assert Uniform(0, 1, validate_args=False).log_prob(fw.tensor(2.0)).item() == -math.inf


def test_kl_rules_are_found_through_subclasses():
    class Special(Normal):
        pass

    assert kl_divergence(Special(0, 1), Normal(2, 1)).item() == 2
    with pytest.raises(NotImplementedError, match="Special to Uniform"):
        kl_divergence(Special(0, 1), Uniform(0, 1))
    register_kl(Special, Uniform)(lambda p, q: fw.tensor(math.inf))
    assert kl_divergence(Special(0, 1), Uniform(0, 1)).item() == math.inf
