"""Activation layers."""

from typing import Annotated, Literal

from framework import Tensor
from framework import math as M
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import InPlace, Layer, OfType, OnDevice, fields, layer, new_parameter

ClassAxis = Annotated[int | None, Arg("Axis over which the probabilities sum to one.")]


@layer
@fields
class ELU(Layer):
    """Keep positive elements; map the rest to alpha * (exp(x) - 1)."""

    alpha: Annotated[float, Arg("Minus the value that very negative elements approach.")] = 1.0
    inplace: InPlace = False

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


@layer
@fields
class GELU(Layer):
    """Weigh each element by the normal distribution's probability of a lower value."""

    approximate: Annotated[Literal["none", "tanh"], Arg("Use the exact formula, or the one built on tanh.")] = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


@layer
@fields
class GLU(Layer):
    """Gate the first half of an axis by the sigmoid of its second half."""

    dim: Annotated[int, Arg("Axis to halve.")] = -1

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


@fields
class _Elementwise(Layer):
    """An activation whose only choice is whether to work in place."""

    inplace: InPlace = False


@layer
class Hardsigmoid(_Elementwise):
    """Rise in a straight line from 0 at -3 to 1 at 3."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


@layer
class Hardswish(_Elementwise):
    """Multiply each element by its hard sigmoid."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


@layer
@fields
class Hardtanh(Layer):
    """Clamp the elements, with no gradient at or past the bounds."""

    min_val: Annotated[float, Arg("Lower bound.")] = -1.0
    max_val: Annotated[float, Arg("Upper bound.")] = 1.0
    inplace: InPlace = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@layer
@fields
class LeakyReLU(Layer):
    """Keep positive elements and scale the rest."""

    negative_slope: Annotated[float, Arg("Factor for negative elements.")] = 0.01
    inplace: InPlace = False

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@layer
class LogSigmoid(Layer):
    """Take the logarithm of the sigmoid, without overflow."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


@layer
@fields
class LogSoftmax(Layer):
    """Turn scores along an axis into log-probabilities."""

    dim: ClassAxis = None

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


@layer
class Mish(_Elementwise):
    """Multiply each element by the tanh of its softplus."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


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


@layer
class ReLU(_Elementwise):
    """Replace negative elements with zero."""

    def forward(self, input: Tensor) -> Tensor:
        return input.relu_() if self.inplace else M.ReLU(input)


@layer
class ReLU6(_Elementwise):
    """Clamp the elements between 0 and 6."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


@layer
class SELU(_Elementwise):
    """Apply the scaled ELU under which activations keep zero mean and unit variance."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


@layer
class Sigmoid(Layer):
    """Map each element to 1 / (1 + exp(-x))."""

    def forward(self, input: Tensor) -> Tensor:
        return M.Sigmoid(input)


@layer
class SiLU(_Elementwise):
    """Multiply each element by its sigmoid."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


@layer
@fields
class Softmax(Layer):
    """Turn scores along an axis into probabilities."""

    dim: ClassAxis = None

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


@layer
@fields
class Softplus(Layer):
    """Map each element to log(1 + exp(beta * x)) / beta, a smooth ReLU."""

    beta: Annotated[float, Arg("Sharpness of the bend.")] = 1.0
    threshold: Annotated[float, Arg("Value of beta * x above which the result is x itself.")] = 20.0

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


@layer
class Tanh(Layer):
    """Take the hyperbolic tangent of each element."""

    def forward(self, input: Tensor) -> Tensor:
        return M.Tanh(input)
