"""A Context is one device's allocator, stream and random state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from framework.devices.blob import Blob, Layout, Storage
from framework.devices.launch import Executable, Plan
from framework.dtypes import DType, float64

if TYPE_CHECKING:
    from framework.devices.device import Device

LARGE_BYTES = 1 << 17
SLACK_BYTES = 1 << 24


@dataclass(frozen=True)
class Traits:
    """What the compiler's passes need to know of a device."""

    vector_bytes: int = 0  # if not 0, contractions want one operand contiguous along the result's last axis
    cache_bytes: int = 0  # if not 0, neighbouring kernels gain from working on slices of about this size
    reduce_points: int = 1 << 14  # longer reductions are cut into parts of about this many elements
    contract_depth: int = 512  # a contraction with few results is cut into parts of at least this many products
    widest_float: DType = float64  # Python floats arrive in this type


class Context(ABC):
    """Freed blocks are kept for reuse, because a training step asks for the same sizes again and again."""

    traits = Traits()

    def __init__(self, device: Device) -> None:
        self.device = device
        self.random_state: Any = None  # the default generator's seed and offset, once something has drawn from it
        self._lists: dict[int, list[Any]] = {}  # free blocks by size class
        self._large_bytes = self._peak_bytes = 0

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def reserve(self, nbytes: int) -> tuple[Any, Any]:
        """New memory: the object that owns it, and its address. Raises MemoryError if there is none."""

    @abstractmethod
    def write(self, storage: Storage, array: np.ndarray, start: int = 0) -> None:
        """Copy a contiguous array into `storage`, from byte `start` on."""

    @abstractmethod
    def read(self, blob: Blob) -> np.ndarray:
        """The values of a Blob. The array may share its memory."""

    @abstractmethod
    def link(self, plan: Plan, fixed: bool) -> Executable:
        """Build a plan's kernels: for exactly its shapes if `fixed`, or else so that other shapes can reuse them."""

    @property
    def threads(self) -> int:
        """How many slices it can work on at once."""
        return 1

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work that has been launched."""

    def check_dtype(self, dtype: DType) -> None:  # noqa: B027
        """Raise if the device cannot hold this type."""

    def empty(self, layout: Layout) -> Blob:
        """A Blob of a dense layout, on memory of its own."""
        return Blob(self.provide(Storage(layout.nbytes)), layout)

    def provide(self, storage: Storage) -> Storage:
        """Give a storage its memory."""
        coarse = max(storage.nbytes.bit_length() - 4, 6)  # eight size classes to an octave
        size = (storage.nbytes - 1 >> coarse) + 1 << coarse
        try:
            free = self._lists[size]
            storage.block, storage.ptr = free.pop()
        except LookupError:
            free = self._lists.setdefault(size, [])
            storage.block, storage.ptr = self._grow(size)
        storage.recycle = free
        return storage

    def release_cached(self) -> None:
        """Hand the free blocks back to the system."""
        for size, free in list(self._lists.items()):
            self._large_bytes -= size * len(free) * (size >= LARGE_BYTES)
            free.clear()

    def _grow(self, size: int) -> tuple[Any, Any]:
        large = size * (size >= LARGE_BYTES)
        if large:
            cached = sum(each * len(free) for each, free in list(self._lists.items()) if each >= LARGE_BYTES)
            peak = max(self._peak_bytes, self._large_bytes - cached + size)
            if self._large_bytes + size > 1.4 * peak + SLACK_BYTES:
                self.release_cached()
        try:
            block = self.reserve(size)
        except MemoryError:
            self.release_cached()
            try:
                block = self.reserve(size)
            except MemoryError:
                raise MemoryError(f"{self.device} is out of memory: {size / 2**20:,.0f} MiB more were needed") from None
        if large:
            self._large_bytes, self._peak_bytes = self._large_bytes + size, peak
        return block
