"""Losses. `size_average` and `reduce` are the older way to choose `reduction`, and override it when given."""

import warnings

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.activation import logsigmoid
from layers.functional.shapes import along, check_tensors


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Settle on 'none', 'mean' or 'sum'."""
    if size_average is not None or reduce is not None:
        return "none" if reduce in (False, 0) else "sum" if size_average in (False, 0) else "mean"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    return reduction


def _reduce(
    losses: Tensor, size_average: bool | None, reduce: bool | None, reduction: str, weight: Tensor | None = None
) -> Tensor:
    """Reduce the losses of the elements. With weights, the mean is their weighted mean."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if weight is not None:
        _check_same_shape("a weighted loss", losses, weight, "weight")
        losses = losses * weight
    if reduction == "mean":
        return losses.mean() if weight is None else losses.sum() / weight.sum()
    return losses.sum() if reduction == "sum" else losses


def _check_same_shape(name: str, input: Tensor, other: Tensor, role: str = "target") -> None:
    check_tensors(name, input, other)
    if input.shape != other.shape:
        raise ValueError(f"{name} expects a {role} of the input's shape {tuple(input.shape)}, got {tuple(other.shape)}")


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    check_tensors(name, input, target)
    difference = input - target
    if input.shape != target.shape:
        shapes = f"input {tuple(input.shape)} and target {tuple(target.shape)}"
        warnings.warn(f"{name} broadcasts {shapes}, which is rarely meant; give them one shape", stacklevel=3)
    return difference


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Measure the absolute error."""
    return _reduce(M.Abs(_difference("l1_loss", input, target)), size_average, reduce, reduction, weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Measure the squared error."""
    return _reduce(M.Square(_difference("mse_loss", input, target)), size_average, reduce, reduction, weight)


def _huber(difference: Tensor, delta: float) -> Tensor:
    size = M.Abs(difference)
    inside = size < delta
    near = M.Where(inside, difference, 0)  # An infinite error must not reach the square's gradient.
    return M.Where(inside, M.Square(near) * 0.5, (size - 0.5 * delta) * delta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Measure half the squared error up to `delta`, and go on in a straight line from there."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    losses = _huber(_difference("huber_loss", input, target), delta)
    if weight is not None:
        _check_same_shape("huber_loss", input, weight, "weight")
        losses = losses * weight
    return _reduce(losses, None, None, reduction)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Measure the absolute error, rounded off to a parabola below `beta`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta cannot be negative, got {beta}")
    difference = _difference("smooth_l1_loss", input, target)
    return _reduce(_huber(difference, beta) / beta if beta else M.Abs(difference), size_average, reduce, reduction)


def _scaled(values: Tensor, weight: Tensor | None) -> Tensor:
    """Apply a weight that may broadcast to the values, but not make more of them."""
    if weight is None:
        return values
    check_tensors("a weighted loss", weight)
    if (scaled := values * weight).shape != values.shape:
        raise RuntimeError(
            f"a weight of shape {tuple(weight.shape)} does not fit losses of shape {tuple(values.shape)}"
        )
    return scaled


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Measure the cross-entropy of probabilities. Logarithms stop at -100, so the loss stays finite."""
    _check_same_shape("binary_cross_entropy", input, target)
    for role, values, advice in (
        ("input", input, "for logits, use the with_logits form"),
        ("target", target, "scale it"),
    ):
        message = f"binary_cross_entropy expects every {role} between 0 and 1; {advice}"
        M.check_range(((values >= 0) & (values <= 1)).long(), 1, 2, RuntimeError, message)
    losses = M.BinaryCrossEntropy(input, target)
    return _reduce(_scaled(losses, weight), size_average, reduce, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Measure the cross-entropy of the sigmoid of logits, without overflow."""
    _check_same_shape("binary_cross_entropy_with_logits", input, target)
    losses = (1 - target) * M.SoftPlus(input) - _scaled(target, pos_weight) * logsigmoid(input)
    return _reduce(_scaled(losses, weight), size_average, reduce, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Measure how far log-probabilities are from a target distribution. 'batchmean' gives the true divergence."""
    check_tensors("kl_div", input, target)
    if log_target:
        losses = M.Exp(target) * (target - input)
    else:
        losses = target * (M.Log(M.Where(target == 0, 1, target)) - input)
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return _reduce(losses, size_average, reduce, reduction)


def _check_class_weight(name: str, input: Tensor, weight: Tensor | None) -> int:
    """Check the scores and the weights of the classes, and give the axis of the classes."""
    check_tensors(name, optional=(weight,))
    if input.ndim == 0:
        raise RuntimeError(f"{name} expects scores of shape (C), (N, C) or (N, C, ...), got a single number")
    axis = min(1, input.ndim - 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise RuntimeError(f"{name} expects a weight for each of {input.shape[axis]} classes, got {weight.shape}")
    return axis


def _rows(name: str, input: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Check class labels against their scores, and shape the two as (N, C) and (N)."""
    shape = tuple(input.shape)
    if target.dtype is not fw.int64:
        if target.dtype.kind not in "iu":
            raise RuntimeError(f"{name} expects integer class labels, got {target.dtype}; convert them with .long()")
        target = target.long()
    if len(shape) == 1 and target.numel() == 1:
        input, target = input.unsqueeze(0), target.reshape(1)
    elif len(shape) < 2 or target.shape != (shape[0], *shape[2:]):
        hint = "; for one-hot labels, pass their argmax(1)" if target.shape == shape and len(shape) > 1 else ""
        raise ValueError(
            f"{name} expects scores (N, C, ...) and labels (N, ...), got {shape} and {tuple(target.shape)}{hint}"
        )
    elif len(shape) > 2:
        input, target = input.movedim(1, -1).flatten(0, -2), target.flatten()
    classes = shape[min(1, len(shape) - 1)]
    message = f"{name}: label {{}} is out of range for {classes} classes"
    M.check_range(target, 0, classes, IndexError, message, ignore_index)
    return input, target


def _label_loss(
    log_probs: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    counted = labels != ignore_index
    labels = M.Where(counted, labels, 0)
    share = counted.to(log_probs.dtype) if weight is None else M.Take(weight, labels, 0) * counted
    picked = M.Gather(log_probs, labels.unsqueeze(1), 1).squeeze(1) * share
    if smoothing:
        spread = (log_probs if weight is None else log_probs * weight).mean(1)
        picked = picked * (1 - smoothing) + spread * smoothing
    losses = M.Where(counted, -picked, 0)
    return losses.sum() / share.sum() if reduction == "mean" else _reduce(losses, None, None, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Measure minus the log-probability that the input gives each label."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    check_tensors("nll_loss", input, target)
    _check_class_weight("nll_loss", input, weight)
    loss = _label_loss(*_rows("nll_loss", input, target, ignore_index), weight, ignore_index, reduction, 0.0)
    return loss.reshape(target.shape) if reduction == "none" else loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Measure the cross-entropy of logits (N, C, ...) against labels (N, ...) or probabilities (N, C, ...)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    check_tensors("cross_entropy", input, target)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    if target.dtype.is_floating_point and target.shape == input.shape:
        if ignore_index >= 0:
            raise RuntimeError("cross_entropy: ignore_index has no meaning when the target holds probabilities")
        return _reduce(_soft_label_losses(input, target, weight, label_smoothing), None, None, reduction)
    logits, labels = _rows("cross_entropy", input, target, ignore_index)
    if weight is None and not label_smoothing:
        loss = M.SoftmaxCrossEntropy(logits, labels, ignore_index, reduction)[0]
    else:
        _check_class_weight("cross_entropy", input, weight)
        loss = _label_loss(M.LogSoftMax(logits, 1), labels, weight, ignore_index, reduction, label_smoothing)
    return loss.reshape(target.shape) if reduction == "none" else loss


def _soft_label_losses(input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    axis = _check_class_weight("cross_entropy", input, weight)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / input.shape[axis]
    if weight is not None:
        target = target * along(weight, axis, input.ndim)
    return -(M.LogSoftMax(input, axis) * target).sum(axis)
