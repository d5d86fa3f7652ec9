"""Functions of a matrix that has a row for each sample and a column for each class."""

from __future__ import annotations

from typing import Any

from framework.dtypes import float64
from framework.math.arithmetic import ClampMin, Log
from framework.math.copies import CastCopy
from framework.math.indexing import Gather, check_range
from framework.math.normalization import typed_like, widened
from framework.math.operand import Operand
from framework.math.records import composite
from framework.math.reductions import Max, Sum, positions
from framework.math.views import Reshape, squeeze


def _labels(name: str, chances: Operand, target: Operand) -> Any:
    """The checked labels as a column, or None if `target` has a weight for each class."""
    if chances.ndim == 2 and target.dtype.kind in "iu" and target.shape in (chances.shape[:1], (chances.shape[0], 1)):
        classes = chances.shape[1]
        check_range(target, 0, classes, IndexError, f"{name} got label {{}}, but there are {classes} classes")
        return Reshape(target, (chances.shape[0], 1))
    if chances.ndim != 2 or target.shape != chances.shape:
        raise RuntimeError(
            f"{name} expects (N, C) probabilities, with N integer labels or (N, C) weights; "
            f"got {tuple(chances.shape)}, with {target.dtype.name} of shape {tuple(target.shape)}"
        )
    return None


def _shares(weights: Operand, like: Operand) -> Any:
    weights = typed_like(weights, like.dtype)
    return weights / Sum(weights, (1,))


@composite
def ComputeCrossEntropy(in1: Operand, in2: Operand) -> Any:
    """Take each row's cross-entropy of the probabilities in1 (N, C) against in2: N labels, or (N, C) class weights.

    A row's weights are scaled to add up to 1. A probability counts as at least the smallest normal number.
    """
    labels, chances = _labels("ComputeCrossEntropy", in1, in2), widened("ComputeCrossEntropy", in1)
    least = 2.0 ** (-1022 if chances.dtype is float64 else -126)
    if labels is None:
        logs = Sum(_shares(in2, chances) * Log(ClampMin(chances, least)), (1,))
    else:
        logs = Log(ClampMin(Gather(chances, labels, 1), least))
    return typed_like(-squeeze(logs, 1), in1.dtype)


@composite
def RowMax(in1: Operand) -> Any:
    """Take the largest element of each row of a matrix."""
    if in1.ndim != 2:
        raise RuntimeError(f"RowMax expects a matrix, got shape {tuple(in1.shape)}")
    return squeeze(Max(in1, (1,)), 1)


@composite
def SoftmaxCrossEntropyBwd(in1: Operand, in2: Operand) -> Any:
    """Find the gradient of ComputeCrossEntropy(in1, in2) for the scores whose SoftMax is in1: in1 less the target."""
    labels, chances = _labels("SoftmaxCrossEntropyBwd", in1, in2), widened("SoftmaxCrossEntropyBwd", in1)
    wanted = _shares(in2, chances) if labels is None else CastCopy(positions(in1, 1) == labels, chances.dtype)
    return typed_like(chances - wanted, in1.dtype)
