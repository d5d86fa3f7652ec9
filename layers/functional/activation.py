"""Activation functions."""

from collections.abc import Callable

from framework import Tensor
from framework import math as M
from framework.dtypes import DType
from layers.functional.shapes import along, check_tensors


def _apply(function: Callable[..., Tensor], input: Tensor, inplace: bool, *rest: float) -> Tensor:
    check_tensors("an activation", input)
    # The clone leaves backward something to read once the result has overwritten the input.
    return input.copy_(function(input.clone(), *rest)) if inplace else function(input, *rest)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Keep positive elements; map the rest to alpha * (exp(x) - 1)."""
    return _apply(M.ELU, input, inplace, alpha)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Weigh each element by the normal distribution's probability of a lower value."""
    if approximate == "none":
        return M.GELU(input)
    if approximate == "tanh":
        return M.GELUTanh(input)
    raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Gate the first half of an axis by the sigmoid of its second half."""
    check_tensors("glu", input)
    if input.size(dim) % 2:
        raise RuntimeError(f"glu halves axis {dim}, so its size must be even; got shape {tuple(input.shape)}")
    values, gates = input.chunk(2, dim)
    return values * M.Sigmoid(gates)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Rise in a straight line from 0 at -3 to 1 at 3."""
    return _apply(lambda x: M.HardTanh(x + 3, 0, 6) / 6, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Multiply each element by its hard sigmoid."""
    return _apply(lambda x: x * hardsigmoid(x), input, inplace)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clamp the elements, with no gradient at or past the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val ({min_val}) cannot be greater than max_val ({max_val})")
    if isinstance(input, Tensor) and not input.dtype.is_floating_point:
        min_val, max_val = int(min_val), int(max_val)
    return _apply(M.HardTanh, input, inplace, min_val, max_val)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Keep positive elements and scale the rest."""
    return _apply(M.LeakyReLU, input, inplace, negative_slope)


def _class_axis(input: Tensor, dim: int | None) -> int:
    """The axis of a softmax. Without one, PyTorch guesses from the rank, and old scripts rely on it."""
    check_tensors("softmax", input)
    if dim is not None:
        return dim
    return 0 if input.ndim in (0, 1, 3) else 1


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Turn scores along an axis into log-probabilities."""
    return Tensor.log_softmax(input, _class_axis(input, dim), dtype=dtype)


def logsigmoid(input: Tensor) -> Tensor:
    """Take the logarithm of the sigmoid, without overflow."""
    check_tensors("logsigmoid", input)
    return -M.SoftPlus(-input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Multiply each element by the tanh of its softplus."""
    return _apply(lambda x: x * M.Tanh(M.SoftPlus(x)), input, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Keep positive elements and scale the rest by a learned slope, one in all or one for each channel."""
    check_tensors("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.numel() not in (1, channels):
        raise RuntimeError(f"prelu has {weight.numel()} slopes, but shape {tuple(input.shape)} has {channels} channels")
    slope = along(weight, 1, input.ndim) if input.ndim > 1 else weight.reshape(())
    return M.LeakyReLU(input, slope)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Replace negative elements with zero."""
    return relu_(input) if inplace else M.ReLU(input)


def relu_(input: Tensor) -> Tensor:
    """Replace negative elements with zero, in place."""
    check_tensors("relu", input)
    return input.relu_()


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp the elements between 0 and 6."""
    return _apply(M.HardTanh, input, inplace, 0, 6)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Apply the scaled ELU under which activations keep zero mean and unit variance."""
    return _apply(lambda x: M.ELU(x, 1.6732632423543772) * 1.0507009873554805, input, inplace)


def sigmoid(input: Tensor) -> Tensor:
    """Map each element to 1 / (1 + exp(-x))."""
    return M.Sigmoid(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Multiply each element by its sigmoid."""
    return _apply(M.SiLU, input, inplace)


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Turn scores along an axis into probabilities."""
    return Tensor.softmax(input, _class_axis(input, dim), dtype=dtype)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Map each element to log(1 + exp(beta * x)) / beta, or to itself where beta * x passes the threshold."""
    check_tensors("softplus", input)
    scaled = input * beta
    return M.Where(scaled > threshold, input, M.SoftPlus(scaled) / beta)


def tanh(input: Tensor) -> Tensor:
    """Take the hyperbolic tangent of each element."""
    return M.Tanh(input)
