"""Dropout of elements and of whole channels."""

from framework import Tensor
from framework import math as M
from framework.tensors.random import state_for
from layers.functional.shapes import check_tensors


def _drop(input: Tensor, p: float, training: bool, inplace: bool, unbatched_rank: int | None = None) -> Tensor:
    """Drop elements, or with `unbatched_rank` channels: up to that rank they are on axis 0, and beyond it on axis 1."""
    check_tensors("dropout", input)
    shape = tuple(input.shape)
    if unbatched_rank is not None:
        if input.ndim < 2:
            raise RuntimeError(f"dropout of channels needs them and a spatial axis, got shape {shape}")
        leading = 1 + (input.ndim > unbatched_rank)
        shape = shape[:leading] + (1,) * (input.ndim - leading)
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is a probability and must be between 0 and 1, got {p}")
    if not training or p == 0:
        return input
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"dropout needs a floating-point tensor, got {input.dtype}")
    scale = 1 / (1 - p) if p < 1 else 0.0
    factor = M.DropoutMask(state_for(None, input.device), 1.0 - p, scale, shape, input.dtype)
    return input.mul_(factor) if inplace else input * factor


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with chance `p` and scale up the rest."""
    return _drop(input, p, training, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each channel of (N, C, L) or (C, L) with chance `p` and scale up the rest."""
    return _drop(input, p, training, inplace, 2)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each channel of (N, C, H, W) with chance `p` and scale up the rest."""
    return _drop(input, p, training, inplace, 0)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each channel of (N, C, D, H, W) or (C, D, H, W) with chance `p` and scale up the rest."""
    return _drop(input, p, training, inplace, 4)
