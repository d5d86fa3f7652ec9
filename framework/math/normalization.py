"""Functions that scale a tensor by its own statistics: the norms, and softmax with its relatives."""

from __future__ import annotations

from math import prod
from typing import Any

from framework.devices import Layout
from framework.dtypes import arithmetic_type, int32, int64
from framework.math.arithmetic import Exp, Log, Rsqrt, Square, Where
from framework.math.copies import CastCopy, Transform
from framework.math.indexing import check_range
from framework.math.operand import Operand, detach
from framework.math.pointwise import broadcast_shapes
from framework.math.products import transposed
from framework.math.records import composite
from framework.math.reductions import Max, Sum, positions
from framework.math.views import Reshape, squeeze, unsqueeze

Axes = tuple[int, ...]


def check_floating(name: str, x: Operand) -> None:
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"{name} expects a floating-point tensor, got {x.dtype.name}; convert it with .float()")


def widened(name: str, x: Operand) -> Any:
    """16-bit floats are too coarse to sum in."""
    check_floating(name, x)
    return typed_like(x, arithmetic_type(x.dtype))


def typed_like(x: Operand, dtype: Any) -> Any:
    return x if x.dtype is dtype else CastCopy(x, dtype)


def _mean(x: Operand, axes: Axes) -> Any:
    count = prod(x.shape[axis] for axis in axes)
    return Sum(x, axes) / count


def _moments(x: Operand, axes: Axes) -> tuple[Any, Any]:
    """The mean and the biased variance. Over a batch, each sample is finished while it is in the cache."""
    if axes[:1] == (0,) and prod(x.shape[axis] for axis in axes[1:]) >= 16:
        means, variances = _moments(x, axes[1:])
        mean = _mean(means, (0,))
        return mean, _mean(variances + Square(means - mean), (0,))
    mean = _mean(x, axes)
    return mean, _mean(Square(x - mean), axes)


def shift_to_peak(x: Operand, axis: int) -> tuple[Any, Any]:
    peak = Max(detach(x), (axis,)) if x.shape[axis] else Sum(detach(x), (axis,))
    return x - peak, peak


def _is_constant(factor: Operand | Layout | None, rank: int, axes: Axes) -> bool:
    """Whether something that broadcasts to `rank` axes stays the same along `axes`."""
    return factor is None or all(((1,) * rank + factor.shape)[axis - rank] == 1 for axis in axes)


@composite
def LogSoftMax(in1: Operand, *, axis: int) -> Any:
    """Take the logarithm of SoftMax, without its underflow."""
    shifted = shift_to_peak(widened("LogSoftMax", in1), axis)[0]
    return typed_like(shifted - Log(Sum(Exp(shifted), (axis,))), in1.dtype)


@composite
def Normalize(x: Operand, weight: Operand | None, bias: Operand | None, eps: Operand, *, axes: Axes) -> Any:
    """Give x mean 0 and variance 1 over some axes, then scale and shift it. Also give the mean and biased variance."""
    if broadcast_shapes("Normalize", *(each.shape for each in (x, weight, bias) if each is not None)) != x.shape:
        raise RuntimeError(f"the weight and bias of a norm must broadcast to the input's shape {tuple(x.shape)}")
    wide = widened("Normalize", x)
    mean, variance = _moments(wide, axes)
    scale = Rsqrt(variance + eps)
    if weight is not None and _is_constant(weight, x.ndim, axes):
        scale, weight = scale * weight, None
    result = (wide - mean) * scale
    result = result if weight is None else result * weight
    return typed_like(result if bias is None else result + bias, x.dtype), mean, variance


@composite
def SoftMax(in1: Operand, *, axis: int) -> Any:
    """Turn scores along an axis into probabilities."""
    grown = Exp(shift_to_peak(widened("SoftMax", in1), axis)[0])
    return typed_like(grown * (1 / Sum(grown, (axis,))), in1.dtype)


@composite
def SoftMaxBackward(in1: Operand, in2: Operand, *, axis: int) -> Any:
    """Find the gradient of SoftMax's input from that of its output, in1, and from its output, in2."""
    slope = widened("SoftMaxBackward", in1)
    return typed_like(in2 * (slope - Sum(slope * in2, (axis,))), in1.dtype)


def _by_class(logits: Operand) -> Any:
    """Short rows waste a vector, and each waits on its own sums, so lay many of them side by side instead."""
    short = logits.shape[1] <= 32 <= logits.shape[0] and logits.blob.layout.ctx.traits.vector_bytes
    return transposed(Transform(transposed(logits))) if short else logits


def _is_target(logits: Operand, target: Operand) -> Any:
    return positions(logits, 1) == unsqueeze(CastCopy(target, int32), 1)


@composite
def SoftmaxCrossEntropy(logits: Operand, target: Operand, *, ignore_index: int, reduction: str) -> Any:
    """Take -log(SoftMax(logits))[target] for (N, C) logits, then its "mean", its "sum" or "none".

    The other results are for the gradient: each row's peak and log-sum, and the number of rows that count.
    """
    if logits.ndim != 2 or target.shape != logits.shape[:1] or target.dtype.kind not in "iu":
        raise RuntimeError(
            f"cross-entropy expects (N, C) logits and N integer labels, got {tuple(logits.shape)} "
            f"and {target.dtype.name} of shape {tuple(target.shape)}"
        )
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}')
    shifted, peak = shift_to_peak(_by_class(widened("SoftmaxCrossEntropy", logits)), 1)
    log_total = Log(Sum(Exp(shifted), (1,)))
    counts = typed_like(target, int64) != ignore_index
    loss = Where(counts, squeeze(log_total - Sum(Where(_is_target(logits, target), shifted, 0), (1,)), 1), 0)
    count = Reshape(Sum(CastCopy(counts, loss.dtype), (0,)), ())
    if reduction != "none":
        loss = Reshape(Sum(loss, (0,)), ())
    return typed_like(loss / count if reduction == "mean" else loss, logits.dtype), peak, log_total, count


def _normalize_gradient(
    g: Operand, x: Operand, weight: Operand | None, eps: Operand, out2: Operand, out3: Operand, axes: Axes, layouts: Any
) -> Any:
    g, scale = widened("Normalize", g), Rsqrt(out3 + eps)
    standard, count = (x - out2) * scale, prod(x.shape[axis] for axis in axes)
    scaled = g if weight is None else g * weight
    of_eps = None if layouts[3].weak else scaled * standard * Square(scale) * -0.5
    if all(_is_constant(factor, x.ndim, axes) for factor in layouts[1:3]):
        total, along = Sum(g, axes), Sum(g * standard, axes)
        return (
            (g - total / count - standard * (along / count)) * (scale if weight is None else scale * weight),
            along,
            total,
            of_eps,
        )
    return (scaled - _mean(scaled, axes) - standard * _mean(scaled * standard, axes)) * scale, g * standard, g, of_eps


def _cross_entropy_gradient(
    g: Operand,
    logits: Operand,
    target: Operand,
    out2: Operand,
    out3: Operand,
    out4: Operand,
    ignore_index: int,
    reduction: str,
) -> Any:
    scale = g / out4 if reduction == "mean" else unsqueeze(g, 1) if reduction == "none" else g
    logits = _by_class(logits)
    chances = Exp(logits - out2 - out3)
    slope = Where(_is_target(logits, target), chances - 1, chances) * scale
    return Where(unsqueeze(typed_like(target, int64), 1) != ignore_index, slope, 0)


def _check_labels(logits: Operand, target: Operand, *, ignore_index: int, reduction: str) -> None:
    classes = logits.shape[-1]
    check_range(target, 0, classes, IndexError, f"got label {{}}, but there are {classes} classes", ignore_index)


SoftmaxCrossEntropy.check_operands = _check_labels
LogSoftMax.differentiate(lambda g, out, axis: g - Exp(out) * Sum(g, (axis,)))
Normalize.differentiate(_normalize_gradient, first_order_only=True)
SoftMax.differentiate(lambda g, out, axis: SoftMaxBackward(g, out, axis))
SoftmaxCrossEntropy.differentiate(_cross_entropy_gradient, first_order_only=True)
