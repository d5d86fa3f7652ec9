"""Kullback-Leibler divergences in closed form, by the types of the two distributions."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import framework as fw
from framework import math as M
from framework.distributions.bernoulli import Bernoulli
from framework.distributions.categorical import Categorical
from framework.distributions.distribution import Distribution
from framework.distributions.independent import Independent
from framework.distributions.normal import Normal
from framework.distributions.uniform import Uniform
from framework.tensors import Tensor

Rule = Callable[[Any, Any], Tensor]
_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorate the function that computes `kl_divergence` for these types and their subclasses."""

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `log p - log q` under `p`, of their batch shape."""
    for pair in product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise NotImplementedError(f"No KL divergence from {type(p).__name__} to {type(q).__name__}; see register_kl")


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio`, with its limits where either probability is 0."""
    return fw.where((q == 0) & (p != 0), math.inf, p * fw.where((p == 0) | (q == 0), 0.0, log_ratio))


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _weighted(p.probs, q.probs, M.SoftPlus(-q.logits) - M.SoftPlus(-p.logits))
    return ones + _weighted(1 - p.probs, 1 - q.probs, M.SoftPlus(q.logits) - M.SoftPlus(p.logits))


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(f"No KL divergence between events of shapes {p.event_shape} and {q.event_shape}")
    return p._sum_events(kl_divergence(p.base_dist, q.base_dist))


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) - ratio.log()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return fw.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())
