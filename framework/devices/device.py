"""Names of devices, and the Context behind each."""

from __future__ import annotations

import importlib
import re
from functools import cache
from typing import Any

from framework.devices.context import Context

# Each kind's module has `count()` and `open_context(device)`.
KINDS = ("cpu", "cuda", "opencl")


def _module(kind: str) -> Any:
    return importlib.import_module(f"framework.devices.{kind}")


class Device:
    """ "cpu", "cuda[:n]" or "opencl[:n]". A device need not exist until something is put on it."""

    __slots__ = ("index", "type")

    def __init__(self, type: str | Device, index: int | None = None) -> None:
        found = re.fullmatch(r"([a-z]+)(?::(\d+))?", str(type)) if isinstance(type, str | Device) else None
        if found is None or found[1] not in KINDS:
            raise RuntimeError(f'unknown device {type!r}; expected "cpu", "cuda[:n]" or "opencl[:n]"')
        if index is not None and (found[2] is not None or index < 0):
            raise RuntimeError(f"device {type!r} cannot take index {index}")
        self.type: str = found[1]
        self.index: int | None = int(found[2]) if found[2] else index

    @property
    def ctx(self) -> Context:
        return _context(self.type, current_index.get(self.type, 0) if self.index is None else self.index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + ("" if self.index is None else f", index={self.index}") + ")"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.type == other.type and self.index == other.index

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)


current_index: dict[str, int] = {}  # by kind: what a device without an index stands for
_default = Device("cpu")
_contexts: dict[tuple[str, int], Context] = {}


@cache
def _context(kind: str, index: int) -> Context:
    if kind == "cpu" and index:
        raise RuntimeError(f"there is no device cpu:{index}; all cores together are the device cpu")
    context: Context = _module(kind).open_context(Device(kind, None if kind == "cpu" else index))
    return _contexts.setdefault((kind, index), context)  # threads that miss the cache together must get the same one


def available_devices() -> list[Device]:
    return [Device("cpu")] + [Device(kind, index) for kind in KINDS[1:] for index in range(_module(kind).count())]


def get_default_device() -> Device:
    return _default


def set_default_device(device: str | Device | None) -> None:
    """Put new tensors on this device unless they are told otherwise."""
    global _default
    _default = Device(device or "cpu").ctx.device
