"""Hand a tensor's values to Python, NumPy, DLPack, `copy` and `pickle`."""

from __future__ import annotations

import copy
from ctypes import c_bool, c_float, c_int64
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices import Blob, Device
from framework.tensors.conversion import CPU, cpu
from framework.tensors.creation import tensor

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

_DLPACK_DEVICE_CODES = {"cpu": 1, "cuda": 2, "opencl": 4}
_SCALARS: dict[Any, Any] = {dtypes.bool_: c_bool, dtypes.int64: c_int64, dtypes.float32: c_float}


def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """`np.asarray(tensor)`."""
    return np.array(numpy(input), dtype=dtype, copy=copy)


def as_bool(input: Tensor) -> bool:
    """`bool(tensor)`."""
    if input.blob.layout.numel != 1:
        raise RuntimeError(f"the truth of a tensor of shape {tuple(input.shape)} is ambiguous; use any() or all()")
    return bool(item(input))


def as_index(input: Tensor) -> int:
    """Let a tensor of one integer stand for a size or a list index."""
    if input.dtype.is_floating_point or input.blob.layout.numel != 1:
        raise TypeError(f"an index is one integer, got a {input.dtype.name} tensor of shape {tuple(input.shape)}")
    return int(item(input))


def deep_copy(input: Tensor, memo: dict[int, Any]) -> Tensor:
    """`copy.deepcopy(tensor)`, with its gradient and attributes. Views of one storage stay views of its one copy."""
    if not input.is_leaf:
        raise RuntimeError("only a tensor without a history can be deep-copied; call detach() first")
    storage, layout = input.blob.storage, input.blob.layout
    if id(storage) not in memo:
        whole = _wrap(type(input), Blob(storage, layout.view((storage.nbytes // layout.itemsize,))), False)
        memo[id(storage)] = M.Transform(whole).blob.storage, storage  # kept, so that no other storage gets its id
    blob = Blob(memo[id(storage)][0], layout, input.blob.offset)
    copied = memo[id(input)] = _wrap(type(input), blob, input.requires_grad)
    copied._grad = copy.deepcopy(input._grad, memo)
    vars(copied).update(copy.deepcopy(_attributes(input), memo))
    return copied


def dlpack(input: Tensor, **options: Any) -> Any:
    """A DLPack capsule over a CPU tensor's memory."""
    return numpy(input).__dlpack__(**options)


def dlpack_device(input: Tensor) -> tuple[int, int]:
    """The device as DLPack numbers it."""
    return _DLPACK_DEVICE_CODES[input.device.type], input.device.index or 0


def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    if input.blob.layout.numel != 1:
        raise RuntimeError(f"only one element can become a Python number, got shape {tuple(input.shape)}")
    blob = input.blob
    if blob.storage.ptr and blob.storage.tape is M.state().tape is None and blob.layout.ctx is CPU.ctx:
        if scalar := _SCALARS.get(blob.layout.dtype):  # several times quicker than making an array
            return scalar.from_address(blob.storage.ptr + blob.offset * blob.layout.itemsize).value
    return M.download(input).item()


def as_number(input: Tensor) -> Any:
    """For `float()` and `int()`, whose callers, matplotlib among them, expect a refusal to be a ValueError."""
    if input.blob.layout.numel != 1:
        raise ValueError(f"float() and int() take a tensor of one element, got shape {tuple(input.shape)}")
    return item(input)


def numpy(input: Tensor, *, force: bool = False) -> np.ndarray:
    """An array over the same memory. `force` detaches the tensor and copies it to the CPU if need be."""
    if force:
        return M.expose(cpu(M.detach(input)))
    if M.needs_grad(input) and M.state().grad_enabled:
        raise RuntimeError("NumPy cannot track the gradient of this tensor; use tensor.detach().numpy()")
    if input.device.type != "cpu":
        raise TypeError(f"NumPy cannot reach a tensor on {input.device}; use tensor.cpu().numpy()")
    return M.expose(input)


def pickled(input: Tensor, protocol: Any) -> tuple[Any, ...]:
    """Tell pickle how to rebuild the tensor. Its history, gradient and hooks stay behind."""
    bits = np.array(M.download(input), order="C").view(f"u{input.dtype.itemsize}")
    arguments = (type(input), bits, input.dtype.name, str(input.device), input.requires_grad)
    return _unpickled, arguments, _attributes(input) or None


def shallow_copy(input: Tensor) -> Tensor:
    """`copy.copy(tensor)`: the same memory."""
    copied = _wrap(type(input), input.blob, input.requires_grad)
    vars(copied).update(_attributes(input))
    return copied


def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return M.download(input).tolist()


def wrap_array(input: Tensor, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Tensor:
    """Turn what a NumPy function such as `np.exp` computed from a tensor back into a tensor."""
    return tensor(array, device=input.device)


def _attributes(input: Tensor) -> dict[str, Any]:
    """What users have set on a tensor, as opposed to its memory and its place in autograd."""
    return {name: value for name, value in vars(input).items() if name != "blob" and not hasattr(M.Operand, name)}


def _unpickled(kind: type[Tensor], bits: np.ndarray, dtype: str, device: str, requires_grad: bool) -> Tensor:
    return _wrap(kind, M.upload(bits.view(dtypes.BY_NAME[dtype].numpy), Device(device)).blob, requires_grad)


def _wrap(kind: type[Tensor], blob: Blob, requires_grad: bool) -> Tensor:
    """An instance of a Tensor subclass over a Blob, whatever arguments its constructor takes."""
    made = object.__new__(kind)
    M.Operand.__init__(made, blob)
    return made.requires_grad_(requires_grad)
