"""Operators that reduce, scan or rank along axes."""

from collections.abc import Callable
from math import prod
from typing import Any

import framework as fw
from framework import Tensor
from framework import math as M
from framework.dim import varies
from framework.kernels.expr import identity
from framework.math.normalization import widened
from framework.math.records import Composite
from framework.math.statistics import LogSumExp, Mean, VectorNorm
from framework.math.views import flip, squeeze
from framework.onnx.operators.entries import Host, define, operator, single
from framework.tensors.arguments import axes_of, axis_of

Axes = tuple[int, ...]


def _extreme(function: Any, combine: str) -> Callable[[Tensor, Axes], Tensor]:
    def reduce(x: Tensor, axes: Axes) -> Tensor:
        if all(x.shape[axis] for axis in axes):
            return function(x, axes)
        return fw.full_like(M.Sum(x, axes), identity(combine, x.dtype))

    return reduce


def _real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


_REDUCTIONS: dict[str, tuple[str, Callable[[Tensor, Axes], Tensor]]] = {
    "L1": ("sum of magnitudes", lambda x, axes: M.Sum(M.Abs(x), axes)),
    "L2": ("Euclidean norm", lambda x, axes: VectorNorm(_real(x), axes, 2)),
    "LogSum": ("logarithm of the sum", lambda x, axes: M.Log(M.Sum(x, axes))),
    "LogSumExp": ("logarithm of the sum of exponentials", lambda x, axes: LogSumExp(_real(x), axes)),
    "Max": ("largest element", _extreme(M.Max, "max")),
    "Mean": ("mean", lambda x, axes: Mean(_real(x), axes)),
    "Min": ("smallest element", _extreme(M.Min, "min")),
    "Prod": ("product", M.Prod),
    "Sum": ("sum", M.Sum),
    "SumSquare": ("sum of squares", lambda x, axes: M.Sum(M.Square(x), axes)),
}


def _reduction(function: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Host = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = () if noop_with_empty_axes and axes in (None, []) else axes_of(axes, x.ndim)
        result = function(x, chosen).to(x.dtype)
        return result if keepdims else squeeze(result, *chosen)

    return reduce


def _position(function: Any) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, x.ndim)
        found = x.shape[axis] - 1 - function(flip(x, axis), axis) if select_last_index else function(x, axis)
        return found if keepdims else squeeze(found, axis)

    return find


def _running(function: Any, start: int) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Host, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        (axis,) = axes_of(axis, x.ndim)
        x = flip(x, axis) if reverse else x
        if exclusive:
            x = M.Pad(x, start, tuple((1, -1) if each == axis else (0, 0) for each in range(x.ndim)))
        return function(x, axis).flip(axis) if reverse else function(x, axis)

    return scan


def _over_classes(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def normalize(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        axis = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        # Until opset 13, all axes from this one on counted as one.
        return M.reshape(function(M.reshape(x, (*x.shape[:axis], prod(x.shape[axis:]))), axis), x.shape)

    return normalize


@Composite
def _log_softmax(x: Any, *, axis: int) -> Any:
    """ONNX asks for log-probabilities near zero to keep their precision, so the peak's 1 stays out of the sum."""
    wide = widened("LogSoftmax", x)
    shifted = wide - M.Max(wide, (axis,)) if x.shape[axis] else wide
    others = M.Sum(M.Where(shifted == 0, 0, M.Exp(shifted)), (axis,))
    ties = M.Sum(M.CastCopy(shifted == 0, wide.dtype), (axis,)) - 1
    return M.CastCopy(shifted - M.Log1p(others + ties), x.dtype)


_log_softmax.differentiate(M.LogSoftMax.gradient)
_log_softmax.onnx = "LogSoftmax"


def _softmax(x: Tensor, axis: int) -> Tensor:
    if x.dtype is not fw.float16 or varies(x.shape[axis]) or not 0 < x.shape[axis] <= fw.finfo(x.dtype).max:
        return M.SoftMax(x, axis)
    grown = M.Exp(x - M.Max(x.detach(), (axis,)))  # ONNX's reference rounds each step to float16.
    return grown / M.Sum(grown, (axis,))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return M.Scatter(fw.zeros_like(x), M.ArgMax(x, axis), 1, axis, "set")


for _name, (_meaning, _function) in _REDUCTIONS.items():
    define(f"Reduce{_name}", _reduction(_function), f"Take the {_meaning} over some axes.")
define("ArgMax", _position(M.ArgMax), "Find the largest element along an axis.")
define("ArgMin", _position(M.ArgMin), "Find the smallest element along an axis.")
define("CumProd", _running(M.CumProd, 1), M.CumProd.description)
define("CumSum", _running(M.CumSum, 0), M.CumSum.description)
define("Hardmax", _over_classes(_hardmax), "Mark the first of the largest elements along an axis with 1.")
define("LogSoftmax", _over_classes(_log_softmax), "Take the logarithm of Softmax.")
define("Softmax", _over_classes(_softmax), M.SoftMax.description)


@operator("TopK")
def top_k(x: Tensor, k: Host, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Take the k largest or smallest elements along an axis, always in order, and their indices."""
    return tuple(fw.topk(x, single(k), axis, bool(largest)))
