"""Convolutional layers, plain and transposed, over one to three spatial axes."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal

from framework import Tensor
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import Bias, Dilation, KernelSize, Layer, OfType, OnDevice, Padding, Sizes, layer, new_parameter
from layers.functional.convolution import padding_pairs, transposed_size
from layers.functional.shapes import per_axis

InChannels = Annotated[int, Arg("Number of channels in the input.", ge=1)]
OutChannels = Annotated[int, Arg("Number of channels in the output.", ge=1)]
Stride = Annotated[Sizes, Arg("Distance between windows.", ge=1)]
Groups = Annotated[int, Arg("Number of separate groups that the channels are split into.", ge=1)]
NamedPadding = Annotated[
    Sizes | Literal["same", "valid"], Arg("Width of the margins; 'same' keeps the size and 'valid' adds none.", ge=0)
]
PaddingMode = Annotated[Literal["zeros", "reflect", "replicate", "circular"], Arg("What fills the margins.")]


class _Filters(Layer):
    """The weights and geometry of a convolution in either direction."""

    rank: ClassVar[int]
    transposed: ClassVar[bool] = False
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: InChannels,
        out_channels: OutChannels,
        kernel_size: KernelSize,
        stride: Stride = 1,
        padding: NamedPadding = 0,
        dilation: Dilation = 1,
        groups: Groups = 1,
        bias: Bias = True,
        padding_mode: PaddingMode = "zeros",
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups ({groups}) must divide in_channels ({in_channels}) and out_channels ({out_channels})"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, self.rank, "kernel_size")
        self.stride, self.dilation = per_axis(stride, self.rank, "stride"), per_axis(dilation, self.rank, "dilation")
        self.padding: Any = padding if isinstance(padding, str) else per_axis(padding, self.rank, "padding", 0)
        self.padding_mode = padding_mode
        padding_pairs(padding, self.kernel_size, self.stride, self.dilation)  # Refuses 'same' with a stride.
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self.weight = new_parameter((rows, columns // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        ones, zeros = (1,) * self.rank, (0,) * self.rank
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1, "padding_mode": "zeros"}
        unusual = [name for name, value in usual.items() if getattr(self, name, value) != value]
        settings = "".join(f", {name}={getattr(self, name)}" for name in ["kernel_size", "stride", *unusual])
        return f"{self.in_channels}, {self.out_channels}{settings}{', bias=False' if self.bias is None else ''}"


class _Conv(_Filters):
    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            pairs = padding_pairs(padding, self.kernel_size, self.stride, self.dilation)
            input, padding = F.pad(input, [width for pair in pairs[::-1] for width in pair], self.padding_mode), 0
        return type(self)._function(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self,
        in_channels: InChannels,
        out_channels: OutChannels,
        kernel_size: KernelSize,
        stride: Stride = 1,
        padding: Annotated[Padding, Arg("Width cut from both sides of each spatial axis of the output.")] = 0,
        output_padding: Annotated[Sizes, Arg("Width added at the end of each spatial axis of the output.", ge=0)] = 0,
        groups: Groups = 1,
        bias: Bias = True,
        dilation: Dilation = 1,
        padding_mode: Annotated[Literal["zeros"], Arg("What fills the margins.")] = "zeros",
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = per_axis(output_padding, self.rank, "output_padding", 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_to_reach(input, output_size)
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *geometry)

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        if len(output_size) not in (self.rank, input.ndim):
            raise ValueError(f"output_size must have {self.rank} or {input.ndim} sizes, got {tuple(output_size)}")
        least = transposed_size(input.shape[-self.rank :], self.kernel_size, self.stride, self.padding, self.dilation)
        extra = tuple(wanted - size for wanted, size in zip(output_size[-self.rank :], least, strict=True))
        if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
            raise ValueError(f"output_size {tuple(output_size)} must be {least}, or more by less than the stride")
        return extra


@layer
class Conv1d(_Conv):
    """Slide learned filters over sequences of shape (N, C, L)."""

    rank, _function = 1, F.conv1d


@layer
class Conv2d(_Conv):
    """Slide learned filters over images of shape (N, C, H, W)."""

    rank, _function = 2, F.conv2d


@layer
class Conv3d(_Conv):
    """Slide learned filters over volumes of shape (N, C, D, H, W)."""

    rank, _function = 3, F.conv3d


@layer
class ConvTranspose1d(_ConvTranspose):
    """Spread sequences of shape (N, C, L) through learned filters; a stride lengthens them."""

    rank, _function = 1, F.conv_transpose1d


@layer
class ConvTranspose2d(_ConvTranspose):
    """Spread images of shape (N, C, H, W) through learned filters; a stride enlarges them."""

    rank, _function = 2, F.conv_transpose2d


@layer
class ConvTranspose3d(_ConvTranspose):
    """Spread volumes of shape (N, C, D, H, W) through learned filters; a stride enlarges them."""

    rank, _function = 3, F.conv_transpose3d
