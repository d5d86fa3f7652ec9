"""Products, convolution, pooling, norms and dropout."""

from math import prod
from typing import Any, Literal, NamedTuple

import framework as fw
from framework import Tensor
from framework import math as M
from framework.dim import larger
from framework.math.convolution import channels_last, windows
from framework.math.normalization import widened
from framework.math.reductions import positions
from framework.math.statistics import Mean, VectorNorm
from framework.math.views import move_axis
from framework.onnx.errors import UnsupportedError
from framework.onnx.operators.entries import Host, Ints, define, operator, single
from framework.tensors.arguments import axis_of

Sizes = tuple[int, ...]
Maybe = Tensor | None


def _space(x: Tensor) -> Sizes:
    return tuple(range(2, x.ndim))


define("Einsum", lambda *inputs, equation: fw.einsum(equation, *inputs), "Sum products as an equation says.")
define("GlobalAveragePool", lambda x: Mean(x, _space(x)), "Average each channel.")
define("GlobalLpPool", lambda x, p=2: VectorNorm(x, _space(x), p), "Take the p-norm of each channel.")
define("GlobalMaxPool", lambda x: M.Max(x, _space(x)), "Take the largest element of each channel.")
define("MatMul", lambda a, b: fw.matmul(a, b), M.MatMul.description)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Maybe = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    """Compute alpha * a @ b + beta * c."""
    a = a.mT if transA and a.ndim > 1 else a
    if b.ndim == 2 and alpha == beta == 1 and (c is None or c.shape == (b.shape[0 if transB else 1],)):
        return M.Linear(a, b if transB else M.Permute(b, (1, 0)), c)
    product = a @ (b.mT if transB and b.ndim > 1 else b)
    product = product if alpha == 1 else product * alpha
    return (product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)).to(a.dtype)


class _Windows(NamedTuple):
    kernel: Sizes
    stride: Sizes
    padding: tuple[tuple[int, int], ...]  # before and after
    dilation: Sizes


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _windows(
    x: Tensor,
    kernel_shape: Any,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
) -> _Windows:
    """Read the attributes that convolution and pooling share."""
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        axes = zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
        padding = [_halves(larger((k - 1) * d - (n - 1) % s, 0), auto_pad) for n, k, s, d in axes]
    elif auto_pad not in ("NOTSET", "VALID", ""):
        raise UnsupportedError(f"auto_pad cannot be {auto_pad!r}")
    return _Windows(tuple(kernel_shape), tuple(strides), tuple(padding), tuple(dilations))


def _filter_windows(x: Tensor, weight: Tensor, kernel_shape: Ints = None, **window: Any) -> _Windows:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weight has shape {tuple(weight.shape)}")
    return _windows(x, weight.shape[2:], **window)


def _rounded_up(x: Tensor, found: _Windows) -> _Windows:
    """Pad further for a last, partial window, unless it would start in the padding."""
    padding = []
    for size, taps, step, (before, after), gap in zip(x.shape[2:], *found, strict=True):
        slack = size + before + after - gap * (taps - 1) - 1
        padding.append((before, after + (-slack % step if slack + -slack % step < size + before else 0)))
    return found._replace(padding=tuple(padding))


def _window_sums(x: Tensor, found: _Windows) -> Tensor:
    if max(found.dilation) == 1:
        return M.SumPool(x, found.kernel, found.stride, found.padding)
    taps = windows(channels_last(x, found.padding), found.kernel, found.stride, found.dilation)
    return move_axis(taps.sum(tuple(range(x.ndim, taps.ndim))), -1, 1)


@operator("AveragePool")
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Tensor:
    """Average each window."""
    stated = _windows(x, **window)
    found = _rounded_up(x, stated) if ceil_mode else stated
    if count_include_pad and found != stated and max(found.dilation) > 1:
        raise UnsupportedError("AveragePool: runtimes disagree on how a partial, dilated window counts its padding")
    counted = stated.padding if count_include_pad else ((0, 0),) * len(found.kernel)
    if counted == found.padding:
        return _window_sums(x, found) / prod(found.kernel)
    ones = x.new_ones((1, 1, *(size + sum(pair) for size, pair in zip(x.shape[2:], counted, strict=True))))
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(found.padding, counted, strict=True))
    return _window_sums(x, found) / _window_sums(ones, found._replace(padding=rest))


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **window: Any) -> Tensor:
    """Take the p-norm of each window."""
    found = _windows(x, **window)
    return _window_sums(M.Abs(x) ** p, _rounded_up(x, found) if ceil_mode else found) ** (1 / p)


@operator("MaxPool")
def max_pool(x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, outputs: int, **window: Any) -> Any:
    """Take the largest element of each window, and its place in the flattened input."""
    found = _windows(x, **window)
    found = _rounded_up(x, found) if ceil_mode else found
    best, tap = M.MaxPool(x, *found)
    if outputs == 1:
        return best
    size = x.shape[2:]
    place = (positions(best, 0).long() * x.shape[1] + positions(best, 1)) * prod(size)
    for axis, (taps, step, (before, _), gap) in enumerate(zip(*found, strict=True)):
        index = positions(best, 2 + axis) * step - before + tap.long() // prod(found.kernel[axis + 1 :]) % taps * gap
        place = place + index * prod(size[:axis] if storage_order else size[axis + 1 :])
    return best, place


@operator("Conv")
def conv(x: Tensor, weight: Tensor, bias: Maybe = None, *, group: int = 1, **window: Any) -> Tensor:
    """Slide filters over the input."""
    found = _filter_windows(x, weight, **window)
    return M.Conv(x, weight, bias, found.stride, found.padding, found.dilation, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    *,
    group: int = 1,
    auto_pad: Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
    **window: Any,
) -> Tensor:
    """Spread each element through filters."""
    kernel, stride, padding, dilation = _filter_windows(x, weight, **window)
    axes = zip(x.shape[2:], kernel, stride, dilation, output_padding or [0] * len(kernel), strict=True)
    full = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in axes]
    if output_shape or auto_pad.startswith("SAME"):
        size = (output_shape or [n * s for n, s in zip(x.shape[2:], stride, strict=True)])[-len(kernel) :]
        padding = tuple(_halves(larger(whole - wanted, 0), auto_pad) for whole, wanted in zip(full, size, strict=True))
    else:
        size = [whole - sum(pair) for whole, pair in zip(full, padding, strict=True)]
    return M.ConvTranspose(x, weight, bias, stride, padding, dilation, group, tuple(size))


def _per_channel(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
) -> Any:
    """Normalize each channel by stored statistics, or in training mode by the batch's, giving updated ones too."""
    if not training_mode:
        return M.NormalizeBy(x, *_per_channel(x, mean, variance, scale, bias), epsilon)
    result, *measured = M.Normalize(x, *_per_channel(x, scale, bias), epsilon, (0, *_space(x)))
    pairs = zip((mean, variance), measured, strict=True)
    return result, *(M.Lerp(new.flatten().to(old.dtype), old, momentum) for old, new in pairs)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Normalize each channel of each sample."""
    return M.Normalize(x, *_per_channel(x, scale, bias), epsilon, _space(x))[0]


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Maybe = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int,
) -> Any:
    """Normalize over the axes from `axis` on. Also give the mean and one over the standard deviation."""
    result, mean, variance = M.Normalize(x, scale, bias, epsilon, tuple(range(axis_of(axis, x.ndim), x.ndim)))
    return result if outputs == 1 else (result, mean.float(), M.Rsqrt(variance + epsilon).float())


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """Scale the vectors along an axis to unit norm. Zero stays zero."""
    norm = VectorNorm(x, (axis_of(axis, x.ndim),), p)
    return x / M.Where(norm == 0, 1, norm)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """Divide by a power of the mean square of neighbouring channels."""
    squares = M.Pad(M.Square(widened("LRN", x)), 0, ((0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)))
    return (x / (squares.unfold(1, size, 1).sum(-1) * (alpha / size) + bias) ** beta).to(x.dtype)


@operator("Dropout")
def dropout(x: Tensor, ratio: Host = None, training: Host = None, *, seed: int | None = None, outputs: int) -> Any:
    """Zero random elements if the graph asks for training, and give the mask of those that stay."""
    ratio = 0.5 if ratio is None else single(ratio)
    if not (single(training) and ratio):
        return x if outputs == 1 else (x, fw.ones_like(x, dtype=fw.bool))
    if seed is not None:
        raise UnsupportedError("Dropout cannot repeat another runtime's random numbers; remove its seed")
    kept = fw.rand(x.shape, device=x.device) >= ratio
    return M.Where(kept, x / (1 - ratio), 0), kept
