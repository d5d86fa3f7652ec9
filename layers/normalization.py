"""Normalization layers."""

from typing import Annotated, Any, ClassVar

import framework as fw
from framework import Tensor
from framework import math as M
from framework.dtypes import DType
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import Bias, Eps, Layer, OfType, OnDevice, Sizes, layer, layer_of, new_parameter
from layers.functional.shapes import check_tensors

Channels = Annotated[int, Arg("Number of channels.", ge=1)]
Affine = Annotated[bool, Arg("Whether to learn a scale and a shift for the result.")]
Tracked = Annotated[bool, Arg("Whether to keep running statistics, and normalize by them in evaluation.")]
Momentum = Annotated[
    float | None, Arg("Weight of each batch in the running statistics; None weighs all batches alike.", ge=0, le=1)
]
TrailingShape = Annotated[Sizes, Arg("Sizes of the last axes, which are normalized together.", ge=0)]


class _Norm(Layer):
    """A normalization with an optional learned scale and shift."""

    def _add_affine(self, shape: tuple[int, ...], weight: bool, bias: bool, device: Any, dtype: DType | None) -> None:
        self.register_parameter("weight", new_parameter(shape, device, dtype, weight))
        self.register_parameter("bias", new_parameter(shape, device, dtype, weight and bias))
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _ChannelNorm(_Norm):
    """A normalization of each channel that can keep running statistics."""

    shapes: ClassVar[dict[int, str]]  # the ranks that it takes, with their axes
    _optional_state = ("num_batches_tracked",)  # Many published weights are older than this buffer.

    def __init__(
        self,
        num_features: Channels,
        eps: Eps = 1e-5,
        momentum: Momentum = 0.1,
        affine: Affine = True,
        track_running_stats: Tracked = True,
        device: OnDevice = None,
        dtype: OfType = None,
        *,
        bias: Bias = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine((num_features,), affine, bias, device, dtype)
        statistics = {
            "running_mean": fw.zeros(num_features, device=device, dtype=dtype),
            "running_var": fw.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": fw.zeros((), device=device, dtype=fw.int64),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        check_tensors(type(self).__name__, input)
        if input.ndim not in self.shapes:
            shapes = " or ".join(self.shapes.values())
            raise ValueError(f"{type(self).__name__} expects shape {shapes}, got {tuple(input.shape)}")


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if not self.training:
            return F.batch_norm(input, mean, variance, self.weight, self.bias, mean is None, 0.0, self.eps)
        if not self.track_running_stats or mean is None:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        count = self.num_batches_tracked
        if momentum is None:
            momentum = 1 / (count + 1).to(mean.dtype)
        out = F.batch_norm(input, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        M.update(M.Add, count, 1)
        return out


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: Channels,
        eps: Eps = 1e-5,
        momentum: Annotated[Momentum, Arg("Weight of each batch in the running statistics; None is 0.")] = 0.1,
        affine: Affine = False,
        track_running_stats: Tracked = False,
        device: OnDevice = None,
        dtype: OfType = None,
        *,
        bias: Bias = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.ndim == max(self.shapes)
        state = self.running_mean, self.running_var, self.weight, self.bias
        measure = self.training or not self.track_running_stats
        out = F.instance_norm(input if batched else input.unsqueeze(0), *state, measure, self.momentum or 0.0, self.eps)
        return out if batched else out.squeeze(0)


@layer
class BatchNorm1d(_BatchNorm):
    """Normalize each channel of (N, C) or (N, C, L) over the batch."""

    shapes = {2: "(N, C)", 3: "(N, C, L)"}


@layer
class BatchNorm2d(_BatchNorm):
    """Normalize each channel of (N, C, H, W) over the batch."""

    shapes = {4: "(N, C, H, W)"}


@layer
class BatchNorm3d(_BatchNorm):
    """Normalize each channel of (N, C, D, H, W) over the batch."""

    shapes = {5: "(N, C, D, H, W)"}


@layer
class InstanceNorm1d(_InstanceNorm):
    """Normalize each channel of each sample of (N, C, L)."""

    shapes = {3: "(N, C, L)", 2: "(C, L)"}


@layer
class InstanceNorm2d(_InstanceNorm):
    """Normalize each channel of each sample of (N, C, H, W)."""

    shapes = {4: "(N, C, H, W)", 3: "(C, H, W)"}


@layer
class InstanceNorm3d(_InstanceNorm):
    """Normalize each channel of each sample of (N, C, D, H, W)."""

    shapes = {5: "(N, C, D, H, W)", 4: "(C, D, H, W)"}


@layer
class GroupNorm(_Norm):
    """Normalize each group of channels of each sample of (N, C, ...)."""

    def __init__(
        self,
        num_groups: Annotated[int, Arg("Number of groups that the channels are split into.", ge=1)],
        num_channels: Channels,
        eps: Eps = 1e-5,
        affine: Affine = True,
        device: OnDevice = None,
        dtype: OfType = None,
        *,
        bias: Bias = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_groups ({num_groups}) must divide num_channels ({num_channels})")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._add_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


@layer
class LayerNorm(_Norm):
    """Normalize over the last axes."""

    def __init__(
        self,
        normalized_shape: TrailingShape,
        eps: Eps = 1e-5,
        elementwise_affine: Affine = True,
        bias: Bias = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


@layer
class RMSNorm(_Norm):
    """Divide by the root mean square over the last axes."""

    def __init__(
        self,
        normalized_shape: TrailingShape,
        eps: Annotated[float | None, Arg("Added to the mean square; by default, the type's epsilon.", ge=0)] = None,
        elementwise_affine: Annotated[bool, Arg("Whether to learn a scale for the result.")] = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = (normalized_shape,) if isinstance(normalized_shape, int) else normalized_shape
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


@layer_of(F.cosine_similarity)
class CosineSimilarity(Layer):
    """Take the cosine of the angle between the vectors of two inputs."""

    dim: Annotated[int, Arg("Axis of the vectors.")] = 1
    eps: Eps = 1e-8
