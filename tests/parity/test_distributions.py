"""Densities, entropies and divergences have PyTorch's values and gradients."""

import math

import numpy as np
import pytest
import torch

import framework as fw

MASK = [0.0, -math.inf, 0.0]
# For each: how to make it from the module of distributions and a (2, 3) tensor in (0, 1), and values to score.
KINDS = {
    "Normal": (lambda d, x: d.Normal(x[0], x), [[[0.5]], [[-30.0]]]),
    "Normal of a number": (lambda d, x: d.normal.Normal(x, 2), [0.5]),
    "Uniform": (lambda d, x: d.Uniform(-x, 2 * x[0]), [0.0, 0.1, -0.05]),
    "Bernoulli": (lambda d, x: d.Bernoulli(x), [0.0, 1.0, 1.0]),
    "Bernoulli of logits": (lambda d, x: d.Bernoulli(logits=x * 30 - 15), [0.0, 1.0, 1.0]),
    "Categorical": (lambda d, x: d.categorical.Categorical(x), [[2], [0], [1]]),
    "Categorical of logits": (lambda d, x: d.Categorical(logits=x * 50), [2, 0]),
    "masked Categorical": (lambda d, x: d.Categorical(logits=x + x.new_tensor(MASK)), [2, 0]),
    "Independent": (lambda d, x: d.Independent(d.Normal(x, x[0]), 1), [0.5, 0.0, 1.0]),
}
QUANTITIES = {
    "log_prob": lambda library, p, q, value: p.log_prob(value),
    "entropy": lambda library, p, q, value: p.entropy(),
    "kl_divergence": lambda library, p, q, value: library.distributions.kl_divergence(p, q),
}
POINT = [[0.1, 0.5, 0.9], [0.7, 0.2, 0.4]]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("quantity", QUANTITIES)
def test_values_and_gradients(name, quantity):
    def run(library):
        make, value = KINDS[name]
        x = library.tensor(POINT, dtype=library.float64, requires_grad=True)
        p, q = make(library.distributions, x), make(library.distributions, x.sqrt())
        result = QUANTITIES[quantity](library, p, q, library.tensor(np.array(value)))
        (result.sum() + x.sum()).backward()
        return result.detach().numpy(), x.grad.numpy()

    (value, grad), (expected, expected_grad) = run(fw), run(torch)
    np.testing.assert_allclose(value, expected, rtol=1e-8, atol=1e-12, strict=True)
    # PyTorch's divergence has a NaN gradient in rows with a masked class, where ours is finite.
    assert np.isfinite(grad).all()
    np.testing.assert_allclose(grad[np.isfinite(expected_grad)], expected_grad[np.isfinite(expected_grad)], 1e-7, 1e-10)


@pytest.mark.parametrize("name", KINDS)
def test_shapes_and_types(name):
    def run(library):
        distribution = KINDS[name][0](library.distributions, library.tensor(POINT))
        sample = distribution.sample((4, 1))
        shapes = distribution.batch_shape, distribution.event_shape, sample.shape, distribution.log_prob(sample).shape
        return [*map(tuple, shapes), str(sample.dtype).split(".")[-1], distribution.has_rsample]

    assert run(fw) == run(torch)


@pytest.mark.parametrize("name", ["Normal", "Uniform"])
def test_cdf(name):
    ours, theirs = (getattr(lib.distributions, name)(0.2, 0.8).cdf(lib.tensor([0.2, 0.7])) for lib in (fw, torch))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5)
