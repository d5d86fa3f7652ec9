"""Functions that change an image's resolution: interpolation and pixel shuffles."""

import math
from collections.abc import Sequence
from typing import Any

import framework as fw
from framework import Tensor
from framework import math as M
from framework.dim import larger
from layers.functional import pooling
from layers.functional.shapes import Sizes, along, check_tensors, per_axis

# The numbers of spatial axes that each interpolation mode takes.
_MODE_RANKS = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes of (N, C, ...) to `size`, or by `scale_factor`."""
    check_tensors("interpolate", input)
    rank = input.ndim - 2
    if rank not in _MODE_RANKS.get(mode, ()):
        modes = [name for name, ranks in _MODE_RANKS.items() if rank in ranks]
        raise ValueError(f"interpolate cannot use mode {mode!r} on shape {tuple(input.shape)}; it can use {modes}")
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: align_corners has no meaning in mode {mode!r}; leave it out")
    if antialias:
        raise NotImplementedError("interpolate has no antialias filter; shrink with mode='area' instead")
    counts, steps = _output_grid(input.shape[2:], size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return getattr(pooling, f"adaptive_avg_pool{rank}d")(input, counts)
    for axis, count, step in zip(range(2, input.ndim), counts, steps, strict=True):
        if mode.startswith("nearest"):
            input = _nearest(input, axis, count, step, 0.5 if mode == "nearest-exact" else 0.0)
        else:
            input = _blend(input, axis, count, step, bool(align_corners), mode == "bicubic")
    return input


def _output_grid(
    lengths: Sequence[int], size: Sizes | None, scale_factor: Any, recompute: bool | None
) -> tuple[Sequence[int], list[float]]:
    """Give the output's size on each axis, and the distance between its points in input elements."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate expects either size, or scale_factor with an optional recompute_scale_factor")
    if size is None:
        factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * len(lengths)
        if len(factors) != len(lengths):
            raise ValueError(f"interpolate expects {len(lengths)} scale factors, got {scale_factor}")
        size = [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]
    counts = per_axis(size, len(lengths), "the output size of interpolate")
    if 0 in lengths:
        raise RuntimeError(f"interpolate cannot resize an empty image of size {tuple(lengths)}")
    if scale_factor is None or recompute:
        return counts, [length / count for length, count in zip(lengths, counts, strict=True)]
    return counts, [1 / factor for factor in factors]


def _points(count: int, input: Tensor) -> Tensor:
    """Number the output's points, in the precision in which PyTorch places them."""
    return fw.arange(count, dtype=fw.float64 if input.dtype is fw.float64 else fw.float32, device=input.device)


def _nearest(input: Tensor, axis: int, count: int, step: float, shift: float) -> Tensor:
    shape = input.shape
    times = count // shape[axis]
    # From 41 times on, float32 positions fall short of whole numbers, and PyTorch goes by those. In images, its older
    # mode keeps or doubles an axis whose size says so, whatever the scale factor was.
    by_size = times <= 2 and input.ndim == 4 and not shift
    if count == shape[axis] * times and times < 41 and (by_size or step == 1 / times):
        # Repeating is a broadcast, whose gradient is a sum and not a scatter.
        repeated = input.unsqueeze(axis + 1).expand(*shape[: axis + 1], times, *shape[axis + 1 :])
        return M.Transform(repeated).flatten(axis, axis + 1)
    # Rounding to float32 puts a float64 position that is a whole number but for its last bit on that number.
    position = ((_points(count, input) + shift) * step).float()
    return M.Take(input, position.long().clamp(max=shape[axis] - 1), axis)


def _cubic_weight(distance: Tensor, inner: bool) -> Tensor:
    """Keys' cubic kernel with a = -0.75, for distances up to 1 (inner) or from 1 to 2."""
    if inner:
        return (distance * 1.25 - 2.25) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.75


def _blend(input: Tensor, axis: int, count: int, step: float, align_corners: bool, cubic: bool) -> Tensor:
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"interpolate blends only floating-point tensors, got {input.dtype}")
    last = input.shape[axis] - 1
    if count == last + 1 and not cubic:
        return input.clone()
    position = _points(count, input)
    position = position * (last / larger(count - 1, 1)) if align_corners else (position + 0.5) * step - 0.5
    left = position.floor()
    part = along(position - left, axis, input.ndim).to(input.dtype)

    def neighbour(offset: int) -> Tensor:
        return M.Take(input, (left.long() + offset).clamp(0, last), axis)

    if not cubic:
        return neighbour(0) * (1 - part) + neighbour(1) * part
    first, *rest = (neighbour(k) * _cubic_weight((part - k).abs(), k in (0, 1)) for k in (-1, 0, 1, 2))
    return sum(rest, first)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread channels over space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    check_tensors("pixel_shuffle", input)
    (r,) = per_axis(upscale_factor, 1, "upscale_factor")
    if input.ndim < 3 or input.shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle expects (..., C, H, W) with C a multiple of {r * r}, got {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch) * channels // (r * r), r, r, height, width).permute(0, 3, 1, 4, 2)
    return M.Transform(blocks).reshape(*batch, channels // (r * r), height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Gather space into channels: (..., C, H * r, W * r) becomes (..., C * r * r, H, W)."""
    check_tensors("pixel_unshuffle", input)
    (r,) = per_axis(downscale_factor, 1, "downscale_factor")
    if input.ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle expects (..., C, H, W) with H and W multiples of {r}, got {input.shape}")
    *batch, channels, height, width = input.shape
    blocks = input.reshape(math.prod(batch) * channels, height // r, r, width // r, r).permute(0, 2, 4, 1, 3)
    return M.Transform(blocks).reshape(*batch, channels * r * r, height // r, width // r)
