"""Convolutions and transposed convolutions over one to three spatial axes."""

from collections.abc import Sequence

from framework import Tensor
from framework import math as M
from layers.functional.shapes import Sizes, check_tensors, for_each_rank, is_batched, per_axis


def padding_pairs(
    padding: Sizes | str, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """Turn a convolution's `padding` into the widths before and after each spatial axis."""
    if not isinstance(padding, str):
        widths = per_axis(padding, len(stride), "padding", 0)
        return tuple(zip(widths, widths, strict=True))
    if padding == "valid":
        return ((0, 0),) * len(stride)
    if padding != "same":
        raise ValueError(f"padding must be 'valid', 'same' or integers, got {padding!r}")
    if max(stride) > 1:
        raise ValueError(f"padding='same' needs a stride of 1, got {tuple(stride)}; give the padding as integers")
    reach = [spacing * (size - 1) for size, spacing in zip(kernel, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in reach)


def transposed_size(
    size: Sequence[int], kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    """Give the spatial shape of a transposed convolution's result, before any output padding."""
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return [(length - 1) * step - 2 * pad + spacing * (taps - 1) + 1 for length, taps, step, pad, spacing in axes]


def _is_batched(input: Tensor, weight: Tensor, rank: int, name: str) -> bool:
    check_tensors(name, weight)
    if weight.ndim != rank + 2:
        raise RuntimeError(f"{name} expects a weight with {rank + 2} axes, got shape {tuple(weight.shape)}")
    return is_batched(input, rank, name)


def _conv(
    rank: int,
    name: str,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide the filters in `weight`, of shape (out_channels, in_channels / groups, *kernel), over the input."""
    if not _is_batched(input, weight, rank, name):
        return _conv(rank, name, input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    pairs = padding_pairs(padding, tuple(weight.shape)[2:], stride, dilation)
    return M.Conv(input, weight, bias, stride, pairs, dilation, per_axis(groups, 1, "groups")[0])


def _conv_transpose(
    rank: int,
    name: str,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Spread each element through the filters in `weight`, (in_channels, out_channels / groups, *kernel)."""
    if not _is_batched(input, weight, rank, name):
        geometry = stride, padding, output_padding, groups, dilation
        return _conv_transpose(rank, name, input.unsqueeze(0), weight, bias, *geometry).squeeze(0)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    padding, extra = per_axis(padding, rank, "padding", 0), per_axis(output_padding, rank, "output_padding", 0)
    if any(more >= max(step, spacing) for more, step, spacing in zip(extra, stride, dilation, strict=True)):
        raise RuntimeError(f"{name}: output_padding {extra} must be less than stride {stride} or the dilation")
    least = transposed_size(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    size = tuple(length + more for length, more in zip(least, extra, strict=True))
    if min(size) < 1:
        raise RuntimeError(f"{name}: padding {padding} leaves nothing of an input of shape {tuple(input.shape)}")
    pairs = tuple(zip(padding, padding, strict=True))
    return M.ConvTranspose(input, weight, bias, stride, pairs, dilation, per_axis(groups, 1, "groups")[0], size)


conv1d, conv2d, conv3d = for_each_rank(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(_conv_transpose)
