"""Activation layers."""

from typing import Annotated, Literal

from framework import Tensor
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import InPlace, Layer, OfType, OnDevice, fields, layer, layer_of, new_parameter

ClassAxis = Annotated[int | None, Arg("Axis over which the probabilities sum to one.")]


@layer_of(F.elu)
class ELU(Layer):
    """Keep positive elements; map the rest to alpha * (exp(x) - 1)."""

    alpha: Annotated[float, Arg("Minus the value that very negative elements approach.")] = 1.0
    inplace: InPlace = False


@layer_of(F.gelu)
class GELU(Layer):
    """Weigh each element by the normal distribution's probability of a lower value."""

    approximate: Annotated[Literal["none", "tanh"], Arg("Use the exact formula, or the one built on tanh.")] = "none"


@layer_of(F.glu)
class GLU(Layer):
    """Gate the first half of an axis by the sigmoid of its second half."""

    dim: Annotated[int, Arg("Axis to halve.")] = -1


@fields
class _Elementwise(Layer):
    """An activation whose only choice is whether to work in place."""

    inplace: InPlace = False


@layer_of(F.hardsigmoid)
class Hardsigmoid(_Elementwise):
    """Rise in a straight line from 0 at -3 to 1 at 3."""


@layer_of(F.hardswish)
class Hardswish(_Elementwise):
    """Multiply each element by its hard sigmoid."""


@layer_of(F.hardtanh)
class Hardtanh(Layer):
    """Clamp the elements, with no gradient at or past the bounds."""

    min_val: Annotated[float, Arg("Lower bound.")] = -1.0
    max_val: Annotated[float, Arg("Upper bound.")] = 1.0
    inplace: InPlace = False


@layer_of(F.leaky_relu)
class LeakyReLU(Layer):
    """Keep positive elements and scale the rest."""

    negative_slope: Annotated[float, Arg("Factor for negative elements.")] = 0.01
    inplace: InPlace = False


@layer_of(F.logsigmoid)
class LogSigmoid(Layer):
    """Take the logarithm of the sigmoid, without overflow."""


@layer_of(F.log_softmax)
class LogSoftmax(Layer):
    """Turn scores along an axis into log-probabilities."""

    dim: ClassAxis = None


@layer_of(F.mish)
class Mish(_Elementwise):
    """Multiply each element by the tanh of its softplus."""


@layer
class PReLU(Layer):
    """Keep positive elements and scale the rest by a learned slope."""

    def __init__(
        self,
        num_parameters: Annotated[int, Arg("Number of slopes: 1, or one for each channel.", ge=1)] = 1,
        init: Annotated[float, Arg("First value of the slopes.")] = 0.25,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = new_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


@layer_of(F.relu)
class ReLU(_Elementwise):
    """Replace negative elements with zero."""


@layer_of(F.relu6)
class ReLU6(_Elementwise):
    """Clamp the elements between 0 and 6."""


@layer_of(F.selu)
class SELU(_Elementwise):
    """Apply the scaled ELU under which activations keep zero mean and unit variance."""


@layer_of(F.sigmoid)
class Sigmoid(Layer):
    """Map each element to 1 / (1 + exp(-x))."""


@layer_of(F.silu)
class SiLU(_Elementwise):
    """Multiply each element by its sigmoid."""


@layer_of(F.softmax)
class Softmax(Layer):
    """Turn scores along an axis into probabilities."""

    dim: ClassAxis = None


@layer_of(F.softplus)
class Softplus(Layer):
    """Map each element to log(1 + exp(beta * x)) / beta, a smooth ReLU."""

    beta: Annotated[float, Arg("Sharpness of the bend.")] = 1.0
    threshold: Annotated[float, Arg("Value of beta * x above which the result is x itself.")] = 20.0


@layer_of(F.tanh)
class Tanh(Layer):
    """Take the hyperbolic tangent of each element."""
