"""Steps of batch norm and dropout that eager code runs as one."""

from framework.dtypes import DType
from framework.math import Bernoulli, CastCopy, Operand, Rsqrt, Sum, assign, reshape
from framework.math.normalization import check_floating
from framework.math.records import composite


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
    out = out if bias is None else out + bias
    return out if out.dtype is x.dtype else CastCopy(out, x.dtype)


@composite
def TrackStatistics(
    running_mean: Operand, running_var: Operand, mean: Operand, variance: Operand, momentum: Operand, factor: Operand
) -> None:
    """Move running statistics (C) towards the average of measured ones (N, C, ...). `factor` unbiases the variance."""
    for running, measured in ((running_mean, mean), (running_var, variance * factor)):
        if measured.shape[0] != 1:
            measured = Sum(measured, (0,)) / measured.shape[0]
        assign(running, (1 - momentum) * running + momentum * reshape(measured, running.shape))
