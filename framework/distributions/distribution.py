"""The base of all distributions, and the checks of their arguments."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

import framework as fw
from framework import math as M
from framework.tensors import Size, Tensor


def broadcast_all(*values: Any) -> list[Tensor]:
    """Numbers and tensors as tensors of one shape. Numbers take the type and device of the first tensor."""
    if not all(isinstance(value, Tensor | Real) for value in values):
        raise ValueError(f"A distribution takes numbers and tensors, got {[type(value).__name__ for value in values]}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.dtype.is_floating_point else fw.get_default_dtype()
    device = None if like is None else like.device
    tensors = [v if isinstance(v, Tensor) else fw.full((), v, dtype=dtype, device=device) for v in values]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors]


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities off 0 and 1, so that their logarithms stay finite."""
    eps = fw.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn the checks of parameters and samples on or off, where `validate_args` does not say."""
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw a sample that has no gradient."""
        with fw.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw a sample that is differentiable in the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples; use sample()")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability at `value`."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob()")

    def entropy(self) -> Tensor:
        """The entropy in nats, of shape `batch_shape`."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        """e to the power of the entropy."""
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _uniform(self, sample_shape: Sequence[int], like: Tensor) -> Tensor:
        """Noise in [0, 1) with the type and device of `like`."""
        return fw.rand((*sample_shape, *like.shape), dtype=like.dtype, device=like.device)

    def _require(self, holds: Callable[[], Tensor], rule: str) -> None:
        """Raise unless `holds()` is true everywhere. A compiled step checks this as it runs, and is not split."""
        if self._validate_args:
            M.check_range(holds().long(), 1, 2, ValueError, f"{type(self).__name__} needs {rule}, and no NaN")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)})"


class Discrete(Distribution):
    """A distribution that is given by `probs` or by `logits`. The other is computed when it is first needed."""

    @classmethod
    def _one_of(cls, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(f"{cls.__name__} takes either probs or logits; give exactly one")
        return probs if logits is None else logits

    # Gradients are on, because the first use may be under no_grad and a later one not.
    @cached_property
    def logits(self) -> Tensor:
        with fw.enable_grad():
            return self._to_logits(self.probs)

    @cached_property
    def probs(self) -> Tensor:
        with fw.enable_grad():
            return self._to_probs(self.logits)

    def _to_logits(self, probs: Tensor) -> Tensor:
        raise NotImplementedError

    def _to_probs(self, logits: Tensor) -> Tensor:
        raise NotImplementedError
