"""The categorical distribution."""

from collections.abc import Sequence

import numpy as np

import framework as fw
from framework.distributions.distribution import Discrete, clamp_probs
from framework.tensors import Tensor


class Categorical(Discrete):
    """An index into the last axis of `probs`, which are weights, or of `logits`, which are their logarithms."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = self._one_of(probs, logits)
        if not isinstance(given, Tensor) or not given.ndim:
            raise ValueError(f"Categorical takes a tensor whose last axis holds the classes, got {given!r}")
        super().__init__(given.shape[:-1], validate_args=validate_args)
        if logits is None:
            self.probs = given / given.sum(-1, keepdim=True)
            self._require(lambda: self.probs >= 0, "probs that are not negative and not all 0")
        else:
            self.logits = given.log_softmax(-1)
            self._require(lambda: self.logits == self.logits, "a finite logit in each row")

    def _to_logits(self, probs: Tensor) -> Tensor:
        return clamp_probs(probs).log()

    def _to_probs(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # The classes race, each with an exponential waiting time. Noise of 0 would let an impossible class tie.
        probs = self.probs.detach().float()
        noise = self._uniform(sample_shape, probs).clamp(min=fw.finfo(probs.dtype).tiny)
        return (probs / -noise.log()).argmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        index, classes = value.long(), self.logits.shape[-1]
        self._require(lambda: (index == value) & (index >= 0) & (index < classes), f"integers from 0 to {classes - 1}")
        shape = np.broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand(*shape, classes).gather(-1, index.expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=fw.finfo(self.logits.dtype).min)).sum(-1)
