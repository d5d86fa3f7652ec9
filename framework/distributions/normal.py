"""The normal distribution."""

import math
from collections.abc import Sequence

import framework as fw
from framework.distributions.distribution import Distribution, broadcast_all
from framework.tensors import Tensor

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """A bell curve with the mean `loc` and the standard deviation `scale`."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)
        self._require(lambda: (self.scale > 0) & (self.loc == self.loc), "a positive scale")

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = fw.randn(self._extended_shape(sample_shape), dtype=self.scale.dtype, device=self.scale.device)
        return self.loc + noise * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardized(value).square() - self.scale.log() - LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        """The chance of a sample below `value`."""
        return 0.5 * (1 + (self._standardized(value) / math.sqrt(2)).erf())

    def _standardized(self, value: Tensor) -> Tensor:
        distance = value - self.loc
        self._require(lambda: distance == distance, "real values")
        return distance / self.scale

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TWO_PI)
