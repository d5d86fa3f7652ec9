"""Pooling layers."""

from typing import Annotated

from framework.registry import Arg
from layers import functional as F
from layers.entries import Dilation, KernelSize, Layer, Padding, Sizes, fields, layer_of

Stride = Annotated[Sizes | None, Arg("Distance between windows; by default, their size.", ge=1)]
CeilMode = Annotated[bool, Arg("Whether to keep a last window that hangs over the edge.")]
ReturnIndices = Annotated[bool, Arg("Whether to also return each maximum's place in its flattened channel.")]
OutputSize = Annotated[int | tuple[int | None, ...], Arg("Spatial size of the output; None keeps an axis.", ge=1)]


@fields
class _FixedPool(Layer):
    """Pooling over windows of a given size."""

    kernel_size: KernelSize
    stride: Stride = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        if self.stride is None:
            self.stride = self.kernel_size


@fields
class _MaxPool(_FixedPool):
    """Maximum pooling over any number of axes."""

    dilation: Dilation = 1
    return_indices: ReturnIndices = False
    ceil_mode: CeilMode = False


@fields
class _AvgPool(_FixedPool):
    """Average pooling over any number of axes."""

    ceil_mode: CeilMode = False
    count_include_pad: Annotated[bool, Arg("Whether the zeros of the margin count in the mean.")] = True
    divisor_override: Annotated[int | None, Arg("Number to divide each sum by, instead of the count.")] = None


@fields
class _AdaptivePool(Layer):
    """Pooling over windows that are sized to give an output."""

    output_size: OutputSize


@fields
class _AdaptiveMaxPool(_AdaptivePool):
    """Adaptive maximum pooling over any number of axes."""

    return_indices: ReturnIndices = False


@layer_of(F.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(_AdaptivePool):
    """Shrink (N, C, L) to a given size, by the means of windows."""


@layer_of(F.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(_AdaptivePool):
    """Shrink (N, C, H, W) to a given size, by the means of windows."""


@layer_of(F.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(_AdaptivePool):
    """Shrink (N, C, D, H, W) to a given size, by the means of windows."""


@layer_of(F.adaptive_max_pool1d)
class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Shrink (N, C, L) to a given size, by the largest elements of windows."""


@layer_of(F.adaptive_max_pool2d)
class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Shrink (N, C, H, W) to a given size, by the largest elements of windows."""


@layer_of(F.adaptive_max_pool3d)
class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Shrink (N, C, D, H, W) to a given size, by the largest elements of windows."""


@layer_of(F.avg_pool1d)
class AvgPool1d(_AvgPool):
    """Take the mean of each window of (N, C, L)."""


@layer_of(F.avg_pool2d)
class AvgPool2d(_AvgPool):
    """Take the mean of each window of (N, C, H, W)."""


@layer_of(F.avg_pool3d)
class AvgPool3d(_AvgPool):
    """Take the mean of each window of (N, C, D, H, W)."""


@layer_of(F.max_pool1d)
class MaxPool1d(_MaxPool):
    """Take the largest element of each window of (N, C, L)."""


@layer_of(F.max_pool2d)
class MaxPool2d(_MaxPool):
    """Take the largest element of each window of (N, C, H, W)."""


@layer_of(F.max_pool3d)
class MaxPool3d(_MaxPool):
    """Take the largest element of each window of (N, C, D, H, W)."""
