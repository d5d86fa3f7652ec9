"""Probability distributions, under the names of torch.distributions."""

from framework.distributions.bernoulli import Bernoulli
from framework.distributions.categorical import Categorical
from framework.distributions.distribution import Distribution
from framework.distributions.independent import Independent
from framework.distributions.kl import kl_divergence, register_kl
from framework.distributions.normal import Normal
from framework.distributions.uniform import Uniform

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Independent",
    "Normal",
    "Uniform",
    "kl_divergence",
    "register_kl",
]
