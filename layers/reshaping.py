"""Layers that change a tensor's shape: flattening, padding, resizing and pixel shuffles."""

from typing import Annotated, ClassVar, Literal

from framework import Tensor
from framework.registry import Arg
from layers import functional as F
from layers.entries import Layer, Sizes, fields, layer, layer_of
from layers.functional.shapes import check_tensors, per_axis

Mode = Literal["nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"]


@layer
@fields
class Flatten(Layer):
    """Merge a run of axes into one; by default, all but the batch axis."""

    start_dim: Annotated[int, Arg("First axis to merge.")] = 1
    end_dim: Annotated[int, Arg("Last axis to merge.")] = -1

    def forward(self, input: Tensor) -> Tensor:
        check_tensors("Flatten", input)
        return input.flatten(self.start_dim, self.end_dim)


@layer
@fields
class Unflatten(Layer):
    """Split one axis into several."""

    dim: Annotated[int, Arg("Axis to split.")]
    unflattened_size: Annotated[tuple[int, ...], Arg("Sizes of the new axes; one may be -1.", ge=-1)]

    def forward(self, input: Tensor) -> Tensor:
        check_tensors("Unflatten", input)
        return input.unflatten(self.dim, self.unflattened_size)


@layer_of(F.interpolate)
class Upsample(Layer):
    """Resize the spatial axes of (N, C, ...)."""

    size: Annotated[Sizes | None, Arg("Spatial size of the output.", ge=1)] = None
    scale_factor: Annotated[float | tuple[float, ...] | None, Arg("Factor for the size, instead.", gt=0)] = None
    mode: Annotated[Mode, Arg("How to find the values between elements.")] = "nearest"
    align_corners: Annotated[bool | None, Arg("Whether the corner elements' centres, not edges, line up.")] = None
    recompute_scale_factor: Annotated[bool | None, Arg("Whether to sample by the ratio of the rounded sizes.")] = None


@layer_of(F.pixel_shuffle)
class PixelShuffle(Layer):
    """Spread channels over space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""

    upscale_factor: Annotated[int, Arg("Factor r by which the height and width grow.", ge=1)]


@layer_of(F.pixel_unshuffle)
class PixelUnshuffle(Layer):
    """Gather space into channels: (..., C, H * r, W * r) becomes (..., C * r * r, H, W)."""

    downscale_factor: Annotated[int, Arg("Factor r by which the height and width shrink.", ge=1)]


@fields
class _Pad(Layer):
    """Margins on the last `rank` axes."""

    rank: ClassVar[int]
    mode: ClassVar[str]
    padding: Annotated[Sizes, Arg("Width of all margins, or of each: left, right, then top and bottom.")]

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, per_axis(self.padding, 2 * self.rank, "padding", None), self.mode)


@layer
class ReflectionPad1d(_Pad):
    """Add margins to a sequence that mirror it."""

    rank, mode = 1, "reflect"


@layer
class ReflectionPad2d(_Pad):
    """Add margins to an image that mirror it."""

    rank, mode = 2, "reflect"


@layer
class ReplicationPad1d(_Pad):
    """Add margins to a sequence that repeat its edges."""

    rank, mode = 1, "replicate"


@layer
class ReplicationPad2d(_Pad):
    """Add margins to an image that repeat its edges."""

    rank, mode = 2, "replicate"


@layer
class ZeroPad1d(_Pad):
    """Add margins of zeros to a sequence."""

    rank, mode = 1, "constant"


@layer
class ZeroPad2d(_Pad):
    """Add margins of zeros to an image."""

    rank, mode = 2, "constant"
