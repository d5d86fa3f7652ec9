"""Maximum and average pooling over one to three spatial axes, with fixed and with adaptive windows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.shapes import Sizes, along, for_each_rank, is_batched, per_axis


class _Windows(NamedTuple):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]  # before and after; ceil_mode widens the second
    dilation: tuple[int, ...]


def _windows(
    size: Sequence[int], kernel: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> _Windows:
    rank = len(size)
    kernel = per_axis(kernel, rank, "kernel_size")
    stride = kernel if stride in (None, (), []) else per_axis(stride, rank, "stride")
    padding, dilation = per_axis(padding, rank, "padding", 0), per_axis(dilation, rank, "dilation")
    pairs = []
    for length, taps, step, pad, spacing in zip(size, kernel, stride, padding, dilation, strict=True):
        if 2 * pad > taps:
            raise RuntimeError(f"pooling: padding {padding} must be at most half of kernel_size {kernel}")
        overhang = 0
        if ceil_mode:
            slack = length + 2 * pad - spacing * (taps - 1) - 1
            if slack + -slack % step < length + pad:  # The last window must not start in the right-hand padding.
                overhang = -slack % step
        pairs.append((pad, pad + overhang))
    return _Windows(kernel, stride, tuple(pairs), dilation)


def _flat_positions(tap: Tensor, size: Sequence[int], windows: _Windows) -> Tensor:
    """Turn positions within windows into positions within a flattened channel of the input."""
    flat: Any = 0
    for axis, (taps, step, (pad, _), spacing) in enumerate(zip(*windows, strict=True)):
        start = along(M.Iota(tap.shape[2 + axis], tap.device), axis, len(size)) * step - pad
        offset = tap.long() // math.prod(windows.kernel[axis + 1 :]) % taps
        flat = flat * size[axis] + start + offset * spacing
    return flat


def _max_pool(
    rank: int,
    name: str,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the largest element of each window, and with `return_indices` also its place in its channel."""
    batched = is_batched(input, rank, name)
    size = tuple(input.shape)[-rank:]
    windows = _windows(size, kernel_size, stride, padding, dilation, ceil_mode)
    out, tap = M.MaxPool(input if batched else input.unsqueeze(0), *windows)
    if not return_indices:
        return out if batched else out.squeeze(0)
    indices = _flat_positions(tap, size, windows)
    return (out, indices) if batched else (out.squeeze(0), indices.squeeze(0))


def _avg_pool(
    rank: int,
    name: str,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Take the mean of each window."""
    batched = is_batched(input, rank, name)
    size = tuple(input.shape)[-rank:]
    kernel, stride, pairs, _ = _windows(size, kernel_size, stride, padding, 1, ceil_mode)
    if not input.dtype.is_floating_point and input.dtype is not fw.int64:  # Narrower sums would wrap round.
        raise RuntimeError(f"{name} needs a floating-point or int64 tensor, got {input.dtype}")
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor_override cannot be 0")
    total = M.SumPool(input if batched else input.unsqueeze(0), kernel, stride, pairs)
    uncounted = tuple((0, after - before) for before, after in pairs) if count_include_pad else pairs
    divisor: Any = divisor_override or math.prod(kernel)
    if divisor_override is None and any(after for _, after in uncounted):
        counted = [n + sum(pair) - sum(rest) for n, pair, rest in zip(size, pairs, uncounted, strict=True)]
        divisor = M.SumPool(input.new_ones((1, 1, *counted)), kernel, stride, uncounted)
    mean = total / divisor if total.dtype.is_floating_point else total.div(divisor, rounding_mode="trunc")
    return mean if batched else mean.squeeze(0)


def _adaptive_size(input: Tensor, output_size: Any, rank: int, name: str) -> tuple[int, ...]:
    is_batched(input, rank, name)
    size = input.shape[-rank:]
    if 0 in size:
        raise RuntimeError(f"{name} cannot pool an empty axis; got shape {tuple(input.shape)}")
    if isinstance(output_size, list | tuple) and len(output_size) == rank:
        output_size = [length if wanted is None else wanted for length, wanted in zip(size, output_size, strict=True)]
    return per_axis(output_size, rank, "output_size")


def _adaptive_windows(input: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Cut an axis into `count` windows. Give their indices (count, widest) and which of those lie inside them."""
    length = input.shape[axis]
    window = M.Iota(count, input.device).unsqueeze(1)
    start, end = window * length // count, ((window + 1) * length + count - 1) // count
    index = start + M.Iota(-(-length // count) + bool(length % count), input.device)
    return M.Minimum(index, end - 1), index < end


def _adaptive_avg_pool(rank: int, name: str, input: Tensor, output_size: Any) -> Tensor:
    """Take the means of windows that are sized to give `output_size`; None keeps an axis as it is."""
    counts, size = _adaptive_size(input, output_size, rank, name), input.shape[-rank:]
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"{name} needs a floating-point tensor, got {input.dtype}")
    axes = tuple(range(input.ndim - rank, input.ndim))
    if max(counts) == 1:
        return input.mean(axes, keepdim=True)
    if not any(length % count for length, count in zip(size, counts, strict=True)):
        return _avg_pool(rank, name, input, [length // count for length, count in zip(size, counts, strict=True)])
    for axis, count in zip(axes, counts, strict=True):
        index, inside = _adaptive_windows(input, axis, count)
        inside = inside.reshape(*inside.shape, *[1] * (input.ndim - axis - 1))
        input = M.Where(inside, M.Take(input, index, axis), 0).sum(axis + 1) / inside.sum(1)
    return input


def _adaptive_max_pool(rank: int, name: str, input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Take the largest elements of windows that are sized to give `output_size`."""
    counts, size = _adaptive_size(input, output_size, rank, name), input.shape[-rank:]
    places = M.Iota(math.prod(size), input.device).reshape(size).expand(input.shape)
    for axis in reversed(range(input.ndim - rank, input.ndim)):  # Last axis first, so that the first tie wins.
        index, _ = _adaptive_windows(input, axis, counts[axis - input.ndim])
        input, best = M.Take(input, index, axis).max(axis + 1)
        if return_indices:
            places = M.Take(places, index, axis).gather(axis + 1, best.unsqueeze(axis + 1)).squeeze(axis + 1)
    return (input, places) if return_indices else input


max_pool1d, max_pool2d, max_pool3d = for_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(_avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(_adaptive_max_pool)
