"""Moving values between NumPy and devices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from framework import dtypes
from framework.devices import Blob, Device, Layout, Storage
from framework.devices.cpu import Window
from framework.math.dispatch import is_tracked, local
from framework.math.history import Node, attach
from framework.math.operand import Operand, wrap

_kept_layout = lru_cache(256)(Layout)  # or it would die with each small tensor, and be checked again for the next


def _notice(event: str, constant: Blob | None = None) -> None:
    """Tell the recorder, if there is one, of something that it cannot do again without Python."""
    if local.state.tape is not None:
        local.state.tape.notice(event, constant)


def upload(array: Any, device: Device) -> Any:
    """A tensor with a copy of a NumPy array."""
    ctx, dtype = device.ctx, dtypes.from_numpy(array.dtype)
    blob = ctx.empty(_kept_layout(ctx, dtype, array.shape))
    ctx.write(blob.storage, np.asarray(array, dtype.numpy))
    _notice("made a tensor from host data", blob)
    return wrap(blob)


def share(array: np.ndarray) -> Any:
    """A cpu tensor on a NumPy array's memory, or on a copy of it if that is read-only or oddly stored."""
    dtype, cpu = dtypes.from_numpy(array.dtype), Device("cpu")
    odd = not array.dtype.isnative or any(stride % dtype.itemsize for stride in array.strides)
    if odd or not (array.flags.writeable and array.flags.aligned and array.size):
        return upload(array, cpu)
    _notice("made a tensor from host data")
    layout = Layout(cpu.ctx, dtype, array.shape, [stride // dtype.itemsize for stride in array.strides])
    low, high = layout.reach
    storage = Storage((high - low) * dtype.itemsize)
    storage.block, storage.ptr, storage.shared = array, array.__array_interface__["data"][0] + low * dtype.itemsize, 1
    return wrap(Blob(storage, layout, -low))


def download(x: Operand) -> np.ndarray:
    """The values of a tensor, to be read at once: the array may share its memory."""
    blob = x.blob
    if local.state.tape is not None or blob.storage.tape is not None:
        _notice("read a value")
        blob.storage.settle()
    return blob.layout.ctx.read(blob)


class _Export(Window):
    """Marks a storage as shared for as long as NumPy can reach it."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob)
        self.storage.shared += 1

    def __del__(self) -> None:
        self.storage.shared -= 1


def expose(x: Operand) -> np.ndarray:
    """A NumPy array on the memory of a cpu tensor."""
    if x.device.type != "cpu":
        raise TypeError(f"NumPy cannot share the memory of a tensor on {x.device}; call .cpu() first")
    download(x)
    if local.state.tape is not None:
        local.state.tape.flush()  # pending reads must not see what NumPy writes
    return np.asarray(_Export(x.blob)).view(x.dtype.numpy)


class TransferBackward(Node):
    name = "TransferBackward"

    def __init__(self, device: Device) -> None:
        self.device = device

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
        return (Transfer(grads[0], self.device),)


def Transfer(x: Operand, device: Device) -> Any:
    """Copy a tensor to another device."""
    result = upload(download(x), device)
    if is_tracked(x):
        attach(TransferBackward(x.device), (x,), (result,))
    return result
