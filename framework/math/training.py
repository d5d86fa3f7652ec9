"""Steps of batch norm and dropout that eager code runs as one."""

from framework.dtypes import DType
from framework.math.arithmetic import Rsqrt
from framework.math.normalization import check_floating, typed_like
from framework.math.operand import Operand
from framework.math.random import Bernoulli
from framework.math.records import composite
from framework.math.reductions import Sum
from framework.math.views import reshape
from framework.math.writes import assign


@composite
def DropoutMask(state: Operand, keep: Operand, scale: Operand, *, shape: tuple[int, ...], dtype: DType) -> Operand:
    """Draw factors that are `scale` with chance `keep`, and zero otherwise."""
    return Bernoulli(state, keep, shape, dtype) * scale


@composite
def NormalizeBy(
    x: Operand, mean: Operand, variance: Operand, weight: Operand | None, bias: Operand | None, eps: Operand
) -> Operand:
    """Normalize by given statistics, then scale and shift. Everything broadcasts to x."""
    check_floating("NormalizeBy", x)
    scale = Rsqrt(variance + eps)
    out = (x - mean) * (scale if weight is None else scale * weight)
    return typed_like(out if bias is None else out + bias, x.dtype)


@composite
def TrackStatistics(
    running_mean: Operand, running_var: Operand, mean: Operand, variance: Operand, momentum: Operand, factor: Operand
) -> None:
    """Move running statistics (C) towards the average of measured ones (N, C, ...). `factor` unbiases the variance."""
    for running, measured in ((running_mean, mean), (running_var, variance * factor)):
        check_floating("TrackStatistics", running)
        if measured.shape[:1] != (1,):
            measured = Sum(measured, (0,)) / measured.shape[0]
        assign(running, (1 - momentum) * running + momentum * reshape(measured, running.shape))
