"""Make tensors from Python data, from arrays, or from a shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices import Device
from framework.devices.blob import memory_order
from framework.dim import varies
from framework.dtypes import DType, get_default_dtype
from framework.tensors.arguments import DeviceLike, Ints, Number, Value, device_of, new_shape
from framework.tensors.conversion import (
    LEGACY_NAMES,
    MemoryFormat,
    cast,
    checked_dtype,
    checked_number,
    clone,
    contiguous_format,
    preserve_format,
    to,
)
from framework.tensors.size import Size

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "arange", "as_tensor", "empty", "empty_like", "eye", "from_dlpack",
    "from_numpy", "full", "full_like", "is_tensor", "linspace", "logspace", "ones", "ones_like", "tensor", "zeros",
    "zeros_like",
]  # fmt: skip

_PYTHON_NUMBERS = {bool, int, float}


class Options(TypedDict, total=False):
    """The keywords that every function which makes a tensor takes."""

    dtype: DType | None
    device: DeviceLike
    requires_grad: bool
    pin_memory: bool


def make(
    build: Callable[[DType, Device], Tensor],
    usual: DType | None = None,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Call `build(dtype, device)` as the options ask. Without a dtype, take `usual`, or else the default float."""
    made = build((usual or get_default_dtype()) if dtype is None else checked_dtype(dtype), device_of(device))
    return made.requires_grad_() if requires_grad else made


def options_like(input: Tensor, options: Options) -> Options:
    """The options, with the element type and device of `input` where they name none."""
    return {
        **options,
        "dtype": options.get("dtype") or input.dtype,
        "device": device_of(options.get("device"), input.device),
    }


def like(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `zeros_like` from `zeros`."""

    def function(input: Tensor, *args: Any, memory_format: MemoryFormat = preserve_format, **options: Any) -> Tensor:
        requires_grad, shape, strides = options.pop("requires_grad", False), input.shape, input.stride()
        options = dict(options_like(input, options))  # type: ignore[arg-type]
        if memory_format is preserve_format and not input.is_contiguous() and 0 not in strides:
            order = memory_order(shape, strides)
            made = factory([shape[axis] for axis in order], *args, **options)
            made = M.detach(M.Permute(made, tuple(map(order.index, range(input.ndim)))))
        else:
            made = factory(shape, *args, **options)
        if memory_format not in (preserve_format, contiguous_format):
            made = clone(made, memory_format=memory_format)
        return made.requires_grad_() if requires_grad else made

    function.__doc__ = f"`{factory.__name__}` with the shape, element type, device and memory order of `input`."
    return function


def new_method(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make the method `new_zeros` from `zeros`."""

    def method(input: Tensor, *args: Any, **options: Any) -> Tensor:
        return factory(*args, **options_like(input, options))  # type: ignore[arg-type]

    method.__doc__ = f"`{factory.__name__}` with this tensor's element type and device."
    return method


def dtype_of_number(number: Any) -> DType:
    """The element type that holds a number unless another is asked for."""
    if isinstance(number, M.Operand):
        return number.dtype
    if isinstance(number, (bool, np.bool_)):
        return dtypes.bool_
    if isinstance(number, (int, np.integer)):
        return dtypes.int64
    if isinstance(number, (float, np.floating)):
        return get_default_dtype()
    raise TypeError(f"expected a number, got {type(number).__name__} {number!r}")


def _plain(data: Any, found: set[Any]) -> Any:
    """Nested data that NumPy can read. Adds the Python, NumPy or fusegrad type of every leaf to `found`."""
    if type(data) in _PYTHON_NUMBERS:
        found.add(type(data))
    elif isinstance(data, M.Operand):
        found.add(data.dtype)
        if data.blob.layout.numel != 1:
            raise ValueError(f"a list may hold only one-element tensors, got shape {tuple(data.shape)}; use stack")
        return M.download(data).item()
    elif isinstance(data, (np.ndarray, np.generic)):
        if data.dtype.kind in "USOcmM":
            raise TypeError(f"a tensor holds real numbers or bools, got a NumPy array of {data.dtype}")
        found.add(data.dtype.newbyteorder("="))
    elif isinstance(data, (int, float)):  # enum members and other subclasses
        found.add(int if isinstance(data, int) else float)
    elif isinstance(data, range) and data:
        return _plain(np.arange(data.start, data.stop, data.step), found)
    elif hasattr(data, "__array__"):
        return _plain(np.asarray(data), found)
    elif isinstance(data, (str, bytes, dict)) or not hasattr(data, "__getitem__"):
        raise TypeError(f"a tensor is made from numbers, arrays or nested lists of them, got {type(data).__name__}")
    elif (kinds := set(map(type, data))) <= _PYTHON_NUMBERS:
        found |= kinds
    else:
        return [_plain(item, found) for item in data]
    return data


def _of_dims(data: Any, dtype: DType, device: Device) -> Tensor:
    """Nested numbers, some of which ONNX export keeps variable."""
    if not isinstance(data, (list, tuple)):
        return M.Set(data, (), dtype, device)
    return M.Concat([_of_dims(item, dtype, device).unsqueeze(0) for item in data], 0)


def _leaf_dtype(kind: Any) -> DType:
    if isinstance(kind, np.dtype):
        return dtypes.from_numpy(kind)
    return get_default_dtype() if kind is float else kind if isinstance(kind, DType) else dtype_of_number(kind())


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """The numbers from `start` up to but not including `end`, `step` apart. `arange(n)` counts from 0."""
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = (bound.item() if hasattr(bound, "item") else bound for bound in bounds)
    if not 0 < abs(step) or not 0 <= (end - start) * math.copysign(1, step) < math.inf:
        raise RuntimeError(f"arange cannot go from {start} to {end} in steps of {step}")
    whole = all(isinstance(bound, int) for bound in (start, end, step))

    def build(dtype: DType, device: Device) -> Tensor:
        if not whole:  # on the host, because the steps need float64, which not every device has
            return tensor(start + step * np.arange(math.ceil((end - start) / step)), dtype=dtype, device=device)
        counted = M.Iota(-((start - end) // step), device)
        return cast(counted if (start, step) == (0, 1) else counted * step + start, dtype)

    return make(build, dtypes.int64 if whole else None, **options)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but share the memory, and the history, of a tensor or an array where that is possible."""
    if isinstance(data, M.Operand):
        return to(data, device=device, dtype=dtype)  # type: ignore[arg-type]
    shareable = isinstance(data, np.ndarray) and data.flags.writeable and min(data.strides, default=0) >= 0
    if shareable and device_of(device).type == "cpu" and (dtype is None or checked_dtype(dtype).numpy == data.dtype):
        return from_numpy(data)
    return tensor(data, dtype=dtype, device=device)


def empty(*sizes: Ints, size: Ints | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor whose elements are not set."""
    return make(functools.partial(M.Empty, new_shape(sizes, size)), **options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows, columns = new_shape((n, n if m is None else m))

    def build(dtype: DType, device: Device) -> Tensor:
        return cast(M.Reshape(M.Iota(rows, device), (rows, 1)) == M.Iota(columns, device), dtype)

    return make(build, **options)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Share the memory of another library's CPU array."""
    return M.detach(ext_tensor) if is_tensor(ext_tensor) else M.share(np.from_dlpack(ext_tensor))


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A CPU tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, got {type(ndarray).__name__}; use fw.tensor")
    return M.share(ndarray)


def full(size: Ints, fill_value: Value, **options: Unpack[Options]) -> Tensor:
    """A tensor with one value everywhere."""
    shape = new_shape((size,))

    def build(dtype: DType, device: Device) -> Tensor:
        if isinstance(fill_value, M.Operand):
            return empty(shape, dtype=dtype, device=device).fill_(M.detach(fill_value))
        return M.Set(checked_number(fill_value, dtype), shape, dtype, device)

    return make(build, dtype_of_number(fill_value), **options)


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, M.Operand)


def linspace(start: Value, end: Value, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    points = np.linspace(float(start), float(end), new_shape((steps,))[0])
    return make(lambda dtype, device: tensor(points, dtype=dtype, device=device), **options)


def logspace(start: Number, end: Number, steps: int, base: float = 10.0, **options: Unpack[Options]) -> Tensor:
    """`base` raised to `linspace(start, end, steps)`."""
    points = np.logspace(float(start), float(end), new_shape((steps,))[0], base=base)
    return make(lambda dtype, device: tensor(points, dtype=dtype, device=device), **options)


def ones(*sizes: Ints, size: Ints | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return make(functools.partial(M.Set, 1, new_shape(sizes, size)), **options)


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """Copy numbers, nested lists, an array or a tensor into a new tensor with no history."""
    if isinstance(data, M.Operand):
        source = M.detach(data)
        return make(lambda dtype, device: to(source, device, dtype, copy=True), **options_like(source, options))
    found: set[Any] = set()
    plain = _plain(data, found)
    usual = None
    if found and options.get("dtype") is None:
        usual = functools.reduce(dtypes.promote_types, map(_leaf_dtype, found))
    if M.state().listeners and varies(plain):
        return make(functools.partial(_of_dims, plain), usual, **options)
    return make(lambda dtype, device: M.upload(np.asarray(plain, dtype.numpy, order="C"), device), usual, **options)


def zeros(*sizes: Ints, size: Ints | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return make(functools.partial(M.Set, 0, new_shape(sizes, size)), **options)


def from_sizes_or_data(*args: Any, **options: Unpack[Options]) -> Tensor:
    """What `Tensor(...)` and `FloatTensor(...)` do: integers or a `Size` are a shape, and anything else is data."""
    if len(args) != 1 or isinstance(args[0], (int, np.integer, Size)):
        return empty(*(args or (0,)), **options)
    if isinstance(args[0], (float, np.floating)):
        raise TypeError(f"this constructor takes sizes or a sequence, got {args[0]}; use fw.tensor({args[0]})")
    if is_tensor(args[0]):
        return as_tensor(args[0].view_as(args[0]), options.get("dtype"), options.get("device"))
    return tensor(args[0], **options)


class LegacyType(type):
    """The class of `FloatTensor` and its kin, which construct a CPU tensor and answer `isinstance`."""

    dtype: DType

    def __call__(cls, *args: Any) -> Tensor:
        return from_sizes_or_data(*args, dtype=cls.dtype, device="cpu")

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, M.Operand) and instance.dtype is cls.dtype and instance.device.type == "cpu"


_legacy = [LegacyType(name, (), {"dtype": dtype}) for dtype, name in LEGACY_NAMES.items()]
BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = _legacy[:6]
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = _legacy[6:]

empty_like = like(empty)
full_like = like(full)
ones_like = like(ones)
zeros_like = like(zeros)
