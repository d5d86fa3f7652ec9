"""A Context is one device's allocator, stream and random state."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from framework.devices.blob import Blob, Layout, Storage
from framework.devices.launch import Executable, Plan
from framework.dtypes import DType, float64

if TYPE_CHECKING:
    from framework.devices.device import Device
    from framework.kernels.algorithm import Algorithm

LARGE_BYTES = 1 << 17  # a smaller block is not worth a count of the free ones
HELD_PER_PEAK, SLACK_BYTES = 1.4, 1 << 24  # beyond this multiple of the peak in use, and a little, free blocks go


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
        self._held_bytes = self._peak_bytes = 0  # of all blocks; the most that was seen in use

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

    def sum_order(self, algorithm: Algorithm) -> object:
        """Equal for a kernel and a slice of it only if the two round alike."""
        return None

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
            storage.block, storage.ptr, storage.recycle = self._lists[size].pop()
        except LookupError:
            storage.block, storage.ptr, storage.recycle = self._grow(size)
        return storage

    def release_cached(self) -> None:
        """Hand the free blocks back to the system."""
        for size, free in list(self._lists.items()):
            with contextlib.suppress(IndexError):
                while True:
                    free.pop().clear()  # an entry holds itself
                    self._held_bytes -= size

    def _grow(self, size: int) -> list[Any]:
        """A new entry for a list of free blocks: the block, its address, and the call that puts it on the list."""
        peak = self._peak_bytes
        if size >= LARGE_BYTES or self._held_bytes + size > HELD_PER_PEAK * peak + SLACK_BYTES:
            cached = sum(each * len(free) for each, free in list(self._lists.items()))
            peak = max(peak, self._held_bytes - cached + size)
            if self._held_bytes + size > HELD_PER_PEAK * peak + SLACK_BYTES:
                self.release_cached()
        try:
            entry = [*self.reserve(size)]
        except MemoryError:
            self.release_cached()
            try:
                entry = [*self.reserve(size)]
            except MemoryError:
                raise MemoryError(f"{self.device} is out of memory: {size / 2**20:,.0f} MiB more were needed") from None
        self._held_bytes, self._peak_bytes = self._held_bytes + size, peak
        entry.append(partial(self._lists.setdefault(size, []).append, entry))
        return entry
