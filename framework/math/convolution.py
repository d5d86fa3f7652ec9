"""Convolution and its two gradients: contractions over windows of a channels-last, padded copy."""

from __future__ import annotations

from itertools import product
from math import gcd
from typing import Any, NamedTuple

from framework.math import winograd
from framework.math.copies import Empty, Pad, Transform, Widths
from framework.math.operand import Operand
from framework.math.products import Contract, check_same_type, with_rank
from framework.math.records import composite
from framework.math.reductions import Sum
from framework.math.views import Permute, Reshape, Slice, Windows, flip, move_axis, reshape, squeeze, unsqueeze
from framework.math.writes import assign

Sizes = tuple[int, ...]


def channels_last(x: Operand, padding: Widths, fill: float = 0) -> Any:
    """(N, C, *space) as a padded (N, *space, C) that is laid out in that order."""
    x = move_axis(x, 1, -1)
    return Pad(x, fill, ((0, 0), *padding, (0, 0))) if any(map(any, padding)) else Transform(x)


def windows(image: Operand, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Any:
    """(N, *space, C) as (N, *places, C, *kernel)."""
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation, strict=True), 1):
        if image.shape[axis] < gap * (size - 1) + 1:
            found = tuple(image.shape[1 : len(kernel) + 1])
            raise RuntimeError(
                f"a kernel of size {tuple(kernel)} does not fit an input of size {found}, padding included"
            )
        image = Windows(image, axis, size, step, gap)
    return image


def _patches(image: Operand, kernel: Sizes, stride: Sizes, dilation: Sizes, groups: int) -> Any:
    """(N, *space, C) as (N, *places, groups, *kernel, C / groups, 1)."""
    found, rank = windows(image, kernel, stride, dilation), len(kernel)
    found = Reshape(found, (*found.shape[: rank + 1], groups, image.shape[-1] // groups, *kernel, 1))
    return move_axis(found, rank + 2, -2)


def _correlate(image: Operand, taps: Operand, stride: Sizes, dilation: Sizes) -> Any:
    """(N, *space, C) with taps (groups, *kernel, in, out) gives (N, *places, groups * out)."""
    groups, rank = taps.shape[0], len(stride)
    if groups > 1 and taps.shape[-1] == 1:  # depthwise: vectors run along the groups
        taps = move_axis(Transform(move_axis(taps, 0, -1)), -1, 0)
    patches = _patches(image, tuple(taps.shape[1:-2]), stride, dilation, groups)
    result = Contract(patches, with_rank(taps, patches.ndim), tuple(range(rank + 2, 2 * rank + 3)))
    return reshape(result, (*result.shape[: rank + 1], groups * taps.shape[-1]))


def _grouped(weight: Operand, groups: int) -> Any:
    """(A, B, *kernel) as (groups, *kernel, B, A / groups)."""
    split = reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    return Permute(split, (0, *range(3, split.ndim), 2, 1))


def check_window(name: str, x: Operand, kernel: Sizes, stride: Sizes, padding: Widths, dilation: Sizes) -> None:
    found = f"kernel {tuple(kernel)}, stride {stride}, padding {padding} and dilation {dilation}"
    if x.ndim < 3 or any(len(each) != x.ndim - 2 for each in (kernel, stride, padding, dilation)):
        raise RuntimeError(
            f"{name} expects (N, C, *space) with as many axes of space as its {found}; got {tuple(x.shape)}"
        )
    if min(*kernel, *stride, *dilation) < 1:
        raise RuntimeError(f"{name} needs a positive kernel, stride and dilation, got {found}")


def _check_filters(name: str, x: Operand, weight: Operand, bias: Operand | None, transposed: bool, groups: int) -> None:
    check_same_type(name, x, weight, bias)
    counts = weight.shape[1] * groups, weight.shape[0]
    inputs, outputs = counts[::-1] if transposed else counts
    if groups < 1 or weight.shape[0] % groups or x.shape[1] != inputs:
        raise RuntimeError(
            f"{name} with weight {tuple(weight.shape)} and {groups} groups expects {inputs} input channels, "
            f"got shape {tuple(x.shape)}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"{name} expects a bias of shape ({outputs},), got {tuple(bias.shape)}")


@composite
def Conv(
    x: Operand, weight: Operand, bias: Operand | None, *, stride: Sizes, padding: Widths, dilation: Sizes, groups: int
) -> Any:
    """Slide the filters (out, in / groups, *kernel) over (N, in, *space)."""
    check_window("Conv", x, weight.shape[2:], stride, padding, dilation)
    _check_filters("Conv", x, weight, bias, False, groups)
    taps = _grouped(weight, groups)
    size = tuple([n + sum(pad) - 2 for n, pad in zip(x.shape[2:], padding, strict=True)])
    if winograd.suits(x, weight.shape[0], size, weight.shape[2:], stride, dilation, groups):
        result = winograd.correlate(x, squeeze(taps, 0), padding, size)
    else:
        result = _correlate(channels_last(x, padding), taps, stride, dilation)
    return move_axis(result if bias is None else result + bias, -1, 1)


class _Phase(NamedTuple):
    """Along one axis: the outputs `first`, `first + stride`, ..., and the taps and inputs that reach them."""

    first: int
    outputs: int
    last_tap: int
    taps: int
    tap_step: int
    start: int  # the input that the last tap brings to the first output
    gap: int  # between the inputs of neighbouring taps

    @property
    def length(self) -> int:
        return self.outputs + (self.taps - 1) * self.gap


def _phases(size: int, kernel: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    shared, phases = gcd(stride, dilation), []
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + before - tap * dilation) % stride == 0]
        last = taps[-1] if taps else 0
        start = (first + before - last * dilation) // stride
        phases.append(
            _Phase(first, -(-(size - first) // stride), last, len(taps), stride // shared, start, dilation // shared)
        )
    return phases


@composite
def ConvTranspose(
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    *,
    stride: Sizes,
    padding: Widths,
    dilation: Sizes,
    groups: int,
    size: Sizes,
) -> Any:
    """Spread each element of x through the filters (in, out / groups, *kernel): the gradient of Conv's input.

    Outputs that lie a stride apart meet the same taps, so each such phase is an ordinary convolution.
    """
    check_window("ConvTranspose", x, weight.shape[2:], stride, padding, dilation)
    _check_filters("ConvTranspose", x, weight, bias, True, groups)
    if len(size) != len(stride) or min(size) < 1:
        raise RuntimeError(f"ConvTranspose would make an output of size {size} from shape {tuple(x.shape)}")
    if winograd.suits(x, weight.shape[1], size, weight.shape[2:], stride, dilation, groups):
        turned = flip(flip(Permute(weight, (2, 3, 0, 1)), 0), 1)
        result = winograd.correlate(x, turned, tuple([(2 - before, 0) for before, _ in padding]), size)
        return move_axis(result if bias is None else result + bias, -1, 1)
    axes = [
        _phases(n, k, s, pad[0], d)
        for n, k, s, pad, d in zip(size, weight.shape[2:], stride, padding, dilation, strict=True)
    ]
    halo = tuple(
        (
            max([0] + [-p.start for p in phases if p.taps]),
            max([0] + [p.start + p.length - extent for p in phases if p.taps]),
        )
        for phases, extent in zip(axes, x.shape[2:], strict=True)
    )
    image, filters = channels_last(x, halo), move_axis(_grouped(weight, groups), -1, -2)
    result = Empty((x.shape[0], *size, groups * weight.shape[1]), x.dtype, x.device)
    for phases in product(*axes):
        target, part, taps = result, image, filters
        value: Any = 0 if bias is None else bias
        for axis, phase in enumerate(phases, 1):
            target = Slice(target, axis, phase.first, phase.outputs, stride[axis - 1])
        if all(phase.taps for phase in phases):
            for axis, phase in enumerate(phases, 1):
                part = Slice(part, axis, phase.start + halo[axis - 1][0], phase.length)
                taps = Slice(taps, axis, phase.last_tap, phase.taps, -phase.tap_step)
            value = _correlate(part, taps, (1,) * len(size), tuple([phase.gap for phase in phases]))
            value = value if bias is None else value + bias
        assign(target, value)
    return move_axis(result, -1, 1)


@composite
def ConvWeightGradient(
    x: Operand, grad: Operand, *, stride: Sizes, padding: Widths, dilation: Sizes, groups: int, kernel: Sizes
) -> Any:
    """Find the gradient of Conv's weight from its input and the gradient of its output."""
    check_window("ConvWeightGradient", x, kernel, stride, padding, dilation)
    check_same_type("ConvWeightGradient", x, grad)
    if (
        (grad.ndim, *grad.shape[:1]) != (x.ndim, x.shape[0])
        or groups < 1
        or x.shape[1] % groups
        or grad.shape[1] % groups
    ):
        raise RuntimeError(f"no Conv in {groups} groups takes shape {tuple(x.shape)} to {tuple(grad.shape)}")
    if winograd.suits(x, grad.shape[1], tuple(grad.shape[2:]), kernel, stride, dilation, groups):
        return winograd.weight_gradient(x, grad, padding)
    rank = len(kernel)
    patches = _patches(channels_last(x, padding), kernel, stride, dilation, groups)
    slopes = channels_last(grad, ())
    slopes = Reshape(slopes, (*slopes.shape[:-1], groups, grad.shape[1] // groups))
    for axis in range(1, rank + 1):  # ConvTranspose's output padding may leave room for a window that it never used
        patches = Slice(patches, axis, 0, slopes.shape[axis])
    result = Contract(patches, unsqueeze(slopes, *range(rank + 2, 2 * rank + 3)), tuple(range(rank + 1)))
    result = Permute(Reshape(result, result.shape[rank + 1 :]), (0, rank + 2, rank + 1, *range(1, rank + 1)))
    return reshape(result, (grad.shape[1], x.shape[1] // groups, *kernel))


def _bias_gradient(g: Operand) -> Any:
    return Reshape(Sum(g, (0, *range(2, g.ndim))), (g.shape[1],))


def _cropped(x: Operand, shape: Sizes) -> Any:
    for axis in range(2, x.ndim):
        x = Slice(x, axis, 0, shape[axis])
    return x


Conv.differentiate(
    (
        lambda g, weight, stride, padding, dilation, groups, layouts: ConvTranspose(
            g, weight, None, stride, padding, dilation, groups, layouts[0].shape[2:]
        ),
        lambda g, x, stride, padding, dilation, groups, layouts: ConvWeightGradient(
            x, g, stride, padding, dilation, groups, layouts[1].shape[2:]
        ),
        _bias_gradient,
    )
)
ConvTranspose.differentiate(
    (
        lambda g, weight, stride, padding, dilation, groups, layouts: _cropped(
            Conv(g, weight, None, stride, padding, dilation, groups), layouts[0].shape
        ),
        lambda g, x, stride, padding, dilation, groups, layouts: ConvWeightGradient(
            g, x, stride, padding, dilation, groups, layouts[1].shape[2:]
        ),
        _bias_gradient,
    )
)
ConvWeightGradient.differentiate(
    (
        lambda g, grad, stride, padding, dilation, groups, layouts: ConvTranspose(
            grad, g, None, stride, padding, dilation, groups, layouts[0].shape[2:]
        ),
        lambda g, x, stride, padding, dilation, groups, layouts: _cropped(
            Conv(x, g, None, stride, padding, dilation, groups), layouts[1].shape
        ),
    )
)
