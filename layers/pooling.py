"""Pooling layers."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from framework import Tensor
from framework.registry import Arg
from layers import functional as F
from layers.entries import Dilation, KernelSize, Layer, Padding, Sizes, fields, layer

Stride = Annotated[Sizes | None, Arg("Distance between windows; by default, their size.", ge=1)]
CeilMode = Annotated[bool, Arg("Whether to keep a last window that hangs over the edge.")]
ReturnIndices = Annotated[bool, Arg("Whether to also return each maximum's place in its flattened channel.")]
OutputSize = Annotated[int | tuple[int | None, ...], Arg("Spatial size of the output; None keeps an axis.", ge=1)]


class _Pool(Layer):
    _function: ClassVar[Callable[..., Any]]


@fields
class _FixedPool(_Pool):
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

    def forward(self, input: Tensor) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return type(self)._function(input, *geometry, self.return_indices)


@fields
class _AvgPool(_FixedPool):
    """Average pooling over any number of axes."""

    ceil_mode: CeilMode = False
    count_include_pad: Annotated[bool, Arg("Whether the zeros of the margin count in the mean.")] = True
    divisor_override: Annotated[int | None, Arg("Number to divide each sum by, instead of the count.")] = None

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return type(self)._function(input, *geometry, self.count_include_pad, self.divisor_override)


@fields
class _AdaptiveAvgPool(_Pool):
    """Adaptive average pooling over any number of axes."""

    output_size: OutputSize

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)


@fields
class _AdaptiveMaxPool(_Pool):
    """Adaptive maximum pooling over any number of axes."""

    output_size: OutputSize
    return_indices: ReturnIndices = False

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)


@layer
class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Shrink (N, C, L) to a given size, by the means of windows."""

    _function = F.adaptive_avg_pool1d


@layer
class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Shrink (N, C, H, W) to a given size, by the means of windows."""

    _function = F.adaptive_avg_pool2d


@layer
class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Shrink (N, C, D, H, W) to a given size, by the means of windows."""

    _function = F.adaptive_avg_pool3d


@layer
class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Shrink (N, C, L) to a given size, by the largest elements of windows."""

    _function = F.adaptive_max_pool1d


@layer
class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Shrink (N, C, H, W) to a given size, by the largest elements of windows."""

    _function = F.adaptive_max_pool2d


@layer
class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Shrink (N, C, D, H, W) to a given size, by the largest elements of windows."""

    _function = F.adaptive_max_pool3d


@layer
class AvgPool1d(_AvgPool):
    """Take the mean of each window of (N, C, L)."""

    _function = F.avg_pool1d


@layer
class AvgPool2d(_AvgPool):
    """Take the mean of each window of (N, C, H, W)."""

    _function = F.avg_pool2d


@layer
class AvgPool3d(_AvgPool):
    """Take the mean of each window of (N, C, D, H, W)."""

    _function = F.avg_pool3d


@layer
class MaxPool1d(_MaxPool):
    """Take the largest element of each window of (N, C, L)."""

    _function = F.max_pool1d


@layer
class MaxPool2d(_MaxPool):
    """Take the largest element of each window of (N, C, H, W)."""

    _function = F.max_pool2d


@layer
class MaxPool3d(_MaxPool):
    """Take the largest element of each window of (N, C, D, H, W)."""

    _function = F.max_pool3d
