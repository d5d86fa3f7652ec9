"""Initializers: functions that fill a tensor in place, unseen by autograd, and return it."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar, cast

import numpy as np

import framework as fw
from framework import Generator, Tensor
from framework.registry import Arg, Registry

Function = TypeVar("Function", bound=Callable[..., Tensor])

Filled = Annotated[Tensor, Arg("The tensor to fill.")]
Source = Annotated[Generator | None, Arg("Source of the random numbers; by default, the device's own.")]
Gain = Annotated[float, Arg("Factor for the values; see calculate_gain.")]
Mean = Annotated[float, Arg("Mean of the normal distribution.")]
Low = Annotated[float, Arg("Lowest value.")]
High = Annotated[float, Arg("Highest value.")]
Slope = Annotated[float, Arg("Negative slope of the activation, if that is leaky_relu.")]
Fan = Annotated[Literal["fan_in", "fan_out"], Arg("Keep the variance of the activations, or that of the gradients.")]
Nonlinearity = Annotated[str, Arg("Name of the activation that follows the layer.")]

_LINEAR = ["linear", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)), "sigmoid"]
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _initializer(function: Function) -> Function:
    @functools.wraps(function)
    def unseen(*args: Any, **kwargs: Any) -> Tensor:
        with fw.no_grad():
            return function(*args, **kwargs)

    return cast(Function, Registry.get("initializer").register(function.__name__)(unseen))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Give the factor that makes up for the variance that an activation removes. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"no gain is known for {nonlinearity!r}; choose from {', '.join(_GAINS)} and leaky_relu")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Count the inputs of each output and the outputs of each input. Scripts call it by this name."""
    if tensor.ndim < 2:
        raise ValueError(f"this initializer needs a weight with at least 2 axes, got shape {tuple(tensor.shape)}")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan_in if mode == "fan_in" else fan_out, 1))


def reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """Fill a linear or convolutional layer's weight and bias uniformly within 1 / sqrt(fan_in) of zero."""
    fan_in = _calculate_fan_in_and_fan_out(weight)[0]
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


@_initializer
def constant_(tensor: Filled, val: Annotated[float, Arg("The value.")]) -> Tensor:
    """Fill a tensor with one value."""
    return tensor.fill_(val)


@_initializer
def eye_(tensor: Filled) -> Tensor:
    """Fill a matrix with ones on the diagonal and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a matrix, got shape {tuple(tensor.shape)}")
    return tensor.copy_(fw.eye(*tensor.shape, device=tensor.device))


@_initializer
def kaiming_normal_(
    tensor: Filled,
    a: Slope = 0,
    mode: Fan = "fan_in",
    nonlinearity: Nonlinearity = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Fill a weight from the normal distribution with deviation gain / sqrt(fan)."""
    return tensor.normal_(0, _kaiming_std(tensor, a, mode, nonlinearity), generator=generator)


@_initializer
def kaiming_uniform_(
    tensor: Filled,
    a: Slope = 0,
    mode: Fan = "fan_in",
    nonlinearity: Nonlinearity = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    """Fill a weight from the uniform distribution with deviation gain / sqrt(fan)."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return tensor.uniform_(-bound, bound, generator=generator)


@_initializer
def normal_(
    tensor: Filled,
    mean: Mean = 0.0,
    std: Annotated[float, Arg("Standard deviation.", ge=0)] = 1.0,
    generator: Source = None,
) -> Tensor:
    """Fill a tensor from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@_initializer
def ones_(tensor: Filled) -> Tensor:
    """Fill a tensor with ones."""
    return tensor.fill_(1)


@_initializer
def orthogonal_(tensor: Filled, gain: Gain = 1, generator: Source = None) -> Tensor:
    """Fill a weight, seen as a matrix with a row for each output, with random orthonormal rows or columns."""
    rows, columns = tensor.shape[0], _calculate_fan_in_and_fan_out(tensor)[0]
    draws = fw.empty(max(rows, columns), min(rows, columns), device=tensor.device).normal_(generator=generator)
    q, r = np.linalg.qr(draws.cpu().double().numpy())
    q = q * np.sign(np.diagonal(r))  # Without this, the signs that QR chooses would bias the distribution.
    return tensor.copy_(fw.tensor((q.T if rows < columns else q) * gain, device="cpu").reshape(tensor.shape))


@_initializer
def trunc_normal_(
    tensor: Filled,
    mean: Mean = 0.0,
    std: Annotated[float, Arg("Standard deviation before the cut.", gt=0)] = 1.0,
    a: Low = -2.0,
    b: High = 2.0,
    generator: Source = None,
) -> Tensor:
    """Fill a tensor from a normal distribution that is cut off below `a` and above `b`."""
    if a > b:
        raise ValueError(f"trunc_normal_: a ({a}) cannot be greater than b ({b})")
    scale = std * math.sqrt(2)
    low, high = math.erf((a - mean) / scale), math.erf((b - mean) / scale)
    # A float32 draw is exactly 0 once in 16 million, which would put a far outlier in any large weight.
    steps = 2**52
    draws = fw.randint(1, steps, tensor.shape, generator=generator, device=tensor.device).cpu().double() / steps
    return tensor.copy_((_inverse_erf(draws * (high - low) + low) * scale + mean).clamp(a, b))


def _inverse_erf(value: Tensor) -> Tensor:
    """Start from Winitzki's formula, which gives three digits, and double them with each of two Newton steps."""
    value = value.clamp(-1 + 1e-15, 1 - 1e-15)
    log = (-value * value).log1p()
    middle = log / 2 + 2 / (math.pi * 0.147)
    root = ((middle * middle - log / 0.147).sqrt() - middle).clamp(min=0).sqrt() * value.sign()
    for _ in range(2):
        root = root - (root.erf() - value) * (root * root).exp() * (math.sqrt(math.pi) / 2)
    return root


@_initializer
def uniform_(tensor: Filled, a: Low = 0.0, b: High = 1.0, generator: Source = None) -> Tensor:
    """Fill a tensor from a uniform distribution."""
    return tensor.uniform_(a, b, generator=generator)


@_initializer
def xavier_normal_(tensor: Filled, gain: Gain = 1.0, generator: Source = None) -> Tensor:
    """Fill a weight from the normal distribution with deviation gain * sqrt(2 / (fan_in + fan_out))."""
    return tensor.normal_(0, _xavier_std(tensor, gain), generator=generator)


@_initializer
def xavier_uniform_(tensor: Filled, gain: Gain = 1.0, generator: Source = None) -> Tensor:
    """Fill a weight from the uniform distribution with deviation gain * sqrt(2 / (fan_in + fan_out))."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return tensor.uniform_(-bound, bound, generator=generator)


@_initializer
def zeros_(tensor: Filled) -> Tensor:
    """Fill a tensor with zeros."""
    return tensor.zero_()
