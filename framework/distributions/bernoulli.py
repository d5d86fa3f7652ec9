"""The Bernoulli distribution."""

from collections.abc import Sequence

from framework import math as M
from framework.distributions.distribution import Discrete, broadcast_all, clamp_probs
from framework.tensors import Tensor


class Bernoulli(Discrete):
    """1 with the chance `probs`, or with the log-odds `logits`, and otherwise 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        [given] = broadcast_all(self._one_of(probs, logits))
        super().__init__(given.shape, validate_args=validate_args)
        if logits is None:
            self.probs = given
            self._require(lambda: (given >= 0) & (given <= 1), "probs from 0 to 1")
        else:
            self.logits = given
            self._require(lambda: given == given, "real logits")

    def _to_logits(self, probs: Tensor) -> Tensor:
        inside = clamp_probs(probs)
        return inside.log() - (-inside).log1p()

    def _to_probs(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (self._uniform(sample_shape, self.probs) < self.probs).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(lambda: (value == 0) | (value == 1), "values of 0 or 1")
        return self._expected_log_prob(value)

    def entropy(self) -> Tensor:
        return -self._expected_log_prob(self.probs)

    def _expected_log_prob(self, chance: Tensor) -> Tensor:
        """The mean log-probability of outcomes that are 1 with this chance."""
        return -(chance * M.SoftPlus(-self.logits) + (1 - chance) * M.SoftPlus(self.logits))
