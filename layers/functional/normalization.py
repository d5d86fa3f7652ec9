"""Normalization over batches, layers, groups and instances, and to unit length."""

import math
from collections.abc import Sequence
from typing import Any

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.shapes import check_tensors


def _check_channels(name: str, input: Tensor, *vectors: Tensor | None) -> tuple[int, ...]:
    """Check vectors that hold a value for each channel, and give the input's shape."""
    check_tensors(name, input, optional=vectors)
    shape = tuple(input.shape)
    if len(shape) < 2:
        raise ValueError(f"{name} expects shape (N, C, ...), got {shape}")
    for vector in vectors:
        if vector is not None and vector.shape != shape[1:2]:
            raise RuntimeError(f"{name} expects {vector.numel()} channels on axis 1, got shape {shape}")
    return shape


def _columns(shape: tuple[int, ...], *vectors: Tensor | None) -> list[Any]:
    """Shape vectors to broadcast over (N, C, ...)."""
    if len(shape) == 2:
        return list(vectors)
    column = (shape[1],) + (1,) * (len(shape) - 2)
    return [None if vector is None else M.Reshape(vector, column) for vector in vectors]


def _normalize_channels(
    name: str,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    axes: tuple[int, ...] | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Normalize by the statistics over `axes` and track them, or without axes by the tracked ones."""
    if (running_mean is None) != (running_var is None) or (axes is None and running_mean is None):
        raise RuntimeError(f"{name} needs both running_mean and running_var, or neither while training")
    shape = _check_channels(name, input, running_mean, running_var, weight, bias)
    if axes is None:
        return M.NormalizeBy(input, *_columns(shape, running_mean, running_var, weight, bias), eps)
    count = math.prod([shape[axis] for axis in axes])
    if count == 1:
        raise ValueError(f"{name} needs more than 1 value per channel to train, got shape {shape}; use eval()")
    out, mean, variance = M.Normalize(input, *_columns(shape, weight, bias), eps, axes)
    if running_mean is not None and 0 not in shape:
        M.TrackStatistics(running_mean, running_var, mean, variance, momentum, count / (count - 1))
    return out


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel: by the batch while training, which moves the running statistics, else by those."""
    check_tensors("batch_norm", input)
    axes = (0, *range(2, input.ndim)) if training else None
    return _normalize_channels("batch_norm", input, running_mean, running_var, weight, bias, axes, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each sample over its spatial axes."""
    check_tensors("instance_norm", input)
    axes = tuple(range(2, input.ndim)) if use_input_stats else None
    return _normalize_channels("instance_norm", input, running_mean, running_var, weight, bias, axes, momentum, eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalize each group of channels of each sample."""
    samples, channels, *size = _check_channels("group_norm", input, weight, bias)
    if num_groups < 1 or channels % num_groups:
        raise RuntimeError(f"group_norm cannot split the channels of {tuple(input.shape)} into {num_groups} groups")
    groups = (num_groups, channels // num_groups)
    weight, bias = (None if each is None else each.reshape(*groups, *[1] * len(size)) for each in (weight, bias))
    grouped = input.reshape(samples, *groups, *size)
    return M.Normalize(grouped, weight, bias, eps, tuple(range(2, grouped.ndim)))[0].reshape(input.shape)


def _trailing_axes(name: str, input: Tensor, size: Sequence[int], *scales: Tensor | None) -> tuple[int, ...]:
    check_tensors(name, input, optional=scales)
    shape, size = tuple(input.shape), tuple(size)
    if not size or shape[-len(size) :] != size:
        raise RuntimeError(f"{name} expects a shape that ends in {size}, got {shape}")
    for scale in scales:
        if scale is not None and scale.shape != size:
            raise RuntimeError(f"{name} expects a weight and bias of shape {size}, got {tuple(scale.shape)}")
    return tuple(range(len(shape) - len(size), len(shape)))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize over the last axes, whose sizes are `normalized_shape`."""
    return M.Normalize(input, weight, bias, eps, _trailing_axes("layer_norm", input, normalized_shape, weight, bias))[0]


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """Divide by the root mean square over the last axes, whose sizes are `normalized_shape`."""
    axes = _trailing_axes("rms_norm", input, normalized_shape, weight)
    wide = input.float() if input.dtype.itemsize < 4 else input  # Squares overflow 16-bit floats.
    out = wide * M.Rsqrt(M.Square(wide).mean(axes, keepdim=True) + (fw.finfo(wide.dtype).eps if eps is None else eps))
    return (out if weight is None else out * weight).to(input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12) -> Tensor:
    """Scale the vectors along an axis to unit `p`-norm."""
    check_tensors("normalize", input)
    return input / M.ClampMin(fw.linalg.vector_norm(input, p, dim, keepdim=True), eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Take the cosine of the angle between the vectors along an axis."""
    check_tensors("cosine_similarity", x1, x2)
    x1, x2 = fw.broadcast_tensors(x1, x2)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)
