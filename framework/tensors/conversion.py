"""Copy a tensor, or change its element type, device or order in memory."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices import Device
from framework.dim import Dim, varies
from framework.dtypes import DType
from framework.math.dispatch import local
from framework.tensors.arguments import DeviceLike, device_of

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "channels_last", "channels_last_3d", "clone", "contiguous_format", "detach", "memory_format", "preserve_format",
]  # fmt: skip


class MemoryFormat(enum.Enum):
    """An order of dims in memory. The value is that order, outermost dim first, where it is fixed."""

    contiguous_format = "row-major"
    preserve_format = "as the source"
    channels_last = (0, 2, 3, 1)
    channels_last_3d = (0, 2, 3, 4, 1)

    def __repr__(self) -> str:
        return f"framework.{self.name}"


memory_format = MemoryFormat
contiguous_format, preserve_format, channels_last, channels_last_3d = MemoryFormat

LEGACY_NAMES = {
    dtypes.bool_: "BoolTensor",
    dtypes.uint8: "ByteTensor",
    dtypes.int8: "CharTensor",
    dtypes.int16: "ShortTensor",
    dtypes.int32: "IntTensor",
    dtypes.int64: "LongTensor",
    dtypes.float16: "HalfTensor",
    dtypes.bfloat16: "BFloat16Tensor",
    dtypes.float32: "FloatTensor",
    dtypes.float64: "DoubleTensor",
}
# The numbers that each narrow type accepts as a fill value. As in PyTorch, -1 may stand for a byte of ones.
_RANGES = {
    dtypes.uint8: (-255, 255),
    dtypes.int8: (-(2**7), 2**7 - 1),
    dtypes.int16: (-(2**15), 2**15 - 1),
    dtypes.int32: (-(2**31), 2**31 - 1),
    dtypes.int64: (-(2**63), 2**63 - 1),
    dtypes.float16: (-65504, 65504),
    dtypes.float32: (-(2 - 2**-23) * 2.0**127, (2 - 2**-23) * 2.0**127),
}
CPU = Device("cpu")


def cast(input: Tensor, dtype: DType | None) -> Tensor:
    """`input` with this element type; itself if it has that type already, or for None."""
    return input if dtype is None or dtype is input.blob.layout.dtype else M.CastCopy(input, checked_dtype(dtype))


def cast_method(dtype: DType) -> Callable[..., Tensor]:
    """Make a method such as `float`."""

    def method(input: Tensor, **memory_format: Any) -> Tensor:
        return to(input, dtype, **memory_format) if memory_format else cast(input, dtype)

    method.__doc__ = f"This tensor as {dtype.name}."
    return method


def checked_dtype(dtype: Any) -> DType:
    """The element type that an argument names. Python's bool, int and float stand for the widest of their kind."""
    if isinstance(dtype, DType):
        return dtype
    for python_type, meaning in ((bool, dtypes.bool_), (int, dtypes.int64), (float, dtypes.float64)):
        if dtype is python_type:
            return meaning
    raise TypeError(f"dtype must be an element type such as fw.float32, got {dtype!r}")


def checked_number(number: Any, dtype: DType) -> Any:
    """A number to fill a tensor with, unless it would wrap around or become infinite in this element type."""
    if not isinstance(number, (float, int, np.number, np.bool_)):
        raise TypeError(f"expected a number, got {type(number).__name__} {number!r}")
    if dtype in _RANGES and not isinstance(number, Dim) and not _RANGES[dtype][0] <= number <= _RANGES[dtype][1]:
        if not dtype.is_floating_point or math.isfinite(number):
            raise RuntimeError(f"{number} does not fit in {dtype.name}; use a smaller number or a wider type")
    return number


def clone(input: Tensor, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
    """A copy in new memory, through which gradients flow."""
    if memory_format is preserve_format:
        return M.CastCopy(input, input.dtype)
    if memory_format is contiguous_format:
        return M.Transform(input)
    order = memory_format.value
    if len(order) != input.ndim:
        raise RuntimeError(f"{memory_format.name} needs {len(order)} dims, got shape {tuple(input.shape)}")
    reordered = M.Permute(M.Transform(M.Permute(input, order)), tuple(map(order.index, range(len(order)))))
    return M.CastCopy(reordered, input.dtype)  # a tensor of its own, not a view of a hidden one


def contiguous(input: Tensor, memory_format: MemoryFormat = contiguous_format) -> Tensor:
    """The tensor itself if it is dense in this order, and otherwise a copy that is."""
    if is_contiguous(input, memory_format):
        return input
    return view_or_copy(input, clone(input, memory_format=memory_format))


def cpu(input: Tensor) -> Tensor:
    """This tensor on the CPU."""
    return moved(input, CPU)


def cuda(input: Tensor, device: DeviceLike = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a CUDA device."""
    return moved(input, device_of("cuda" if device is None else device))


def detach(input: Tensor) -> Tensor:
    """The same memory, without a history."""
    return M.detach(input)


def is_contiguous(input: Tensor, memory_format: MemoryFormat = contiguous_format) -> bool:
    """Whether the elements lie in memory in this order, with no gaps."""
    order = memory_format.value
    if isinstance(order, str):
        return input.blob.layout.is_contiguous
    return len(order) == input.ndim and M.Permute(M.detach(input), order).blob.layout.is_contiguous


def moved(input: Tensor, device: Device) -> Tensor:
    """`input` on this device; itself if it is there already."""
    return input if input.blob.layout.ctx is device.ctx else M.Transfer(input, device)


def to(
    input: Tensor,
    *targets: Any,
    device: DeviceLike = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat = preserve_format,
) -> Tensor:
    """Convert to a device, an element type, both, or those of another tensor. Copies only if it must, or is told to."""
    flags = []
    for target in targets:
        if isinstance(target, M.Operand):
            device, dtype = target.device, target.dtype
        elif isinstance(target, (DType, type)):
            dtype = checked_dtype(target)
        elif isinstance(target, bool):
            flags.append(target)  # non_blocking, then copy
        elif target is not None:
            device = target
    result = cast(input if device is None else moved(input, device_of(device)), dtype)
    if (copy or any(flags[1:])) and result is input:
        return clone(result, memory_format=memory_format)
    return result if memory_format is preserve_format else contiguous(result, memory_format)


def type_(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's type; or the tensor cast to an element type, a class like `LongTensor` or its name."""
    if dtype is None:
        return f"framework.{'' if input.device.type == 'cpu' else input.device.type + '.'}{LEGACY_NAMES[input.dtype]}"
    if isinstance(dtype, str):
        named = {name: each for each, name in LEGACY_NAMES.items()}
        *prefixes, name = dtype.split(".")
        return to(input, prefixes[1] if len(prefixes) > 1 else "cpu", dtype=named.get(name) or checked_dtype(dtype))
    return cast(input, getattr(dtype, "dtype", dtype))


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """This tensor with the element type and the device of `other`."""
    return cast(moved(input, other.device), other.dtype)


def view_or_copy(input: Tensor, result: Tensor) -> Tensor:
    """`result`. If only the strides made it a copy of `input`, export learns that other sizes may make it a view."""
    layout = input.blob.layout
    if local.state.listeners and result.blob.storage is not input.blob.storage:
        if varies((layout.shape, layout.strides)):
            local.state.tape.may_share(input.blob.storage, result.blob.storage)
    return result
