"""The cpu device: NumPy's memory, LLVM's kernels, and one native call for a run of launches."""

from __future__ import annotations

import ctypes
import platform
import struct
import time
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from framework.devices import native
from framework.devices.blob import Blob, Storage
from framework.devices.context import Context, Traits
from framework.devices.device import Device
from framework.devices.launch import (
    ARENA,
    FIRST_BLOB,
    NUMBERS,
    PASSED,
    Executable,
    HostStep,
    Phase,
    Plan,
    Pointer,
    Timing,
)
from framework.devices.pool import Pool, current_pool, get_num_threads, shared
from framework.kernels.algorithm import Algorithm
from framework.kernels.cpu import driver
from framework.kernels.cpu.kernel import schedule
from framework.kernels.cpu.target import host_target

CHUNK_CYCLES = 6_000  # less work than this is not worth handing to another thread
WAKE_CYCLES = 100_000  # nor is less than this worth waking one
SEGMENT_CYCLES = 200_000_000  # between looks at Ctrl-C
CHUNKS_PER_THREAD = 16
PREFETCHED_BYTES = range(1 << 14, 3 << 17)  # of a slice: less is not worth it, and more would not stay in the cache
ALIGNMENT = 64


def count() -> int:
    return 1


def open_context(device: Device) -> Context:
    return CPUContext(device)


class Window:
    """Shows a Blob to NumPy, and keeps its storage alive for as long as the array lives."""

    def __init__(self, blob: Blob) -> None:
        self.storage, layout = blob.storage, blob.layout
        self.__array_interface__ = {
            "version": 3,
            "data": (blob.storage.ptr + blob.offset * layout.itemsize, False),
            "shape": layout.shape,
            "strides": None if layout.is_contiguous else tuple([stride * layout.itemsize for stride in layout.strides]),
            "typestr": layout.dtype.numpy.str,
        }


class CPUContext(Context):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        width = host_target().vector_bytes  # the parts of a long sum follow it, so that its error does not
        self.traits = Traits(vector_bytes=width, cache_bytes=3 << 18, reduce_points=256 * width)

    @property
    def threads(self) -> int:
        return get_num_threads()

    def describe(self) -> str:
        target = host_target()
        return f"{platform.machine()} {target.cpu}, {8 * target.vector_bytes}-bit vectors, {get_num_threads()} threads"

    def reserve(self, nbytes: int) -> tuple[Any, Any]:
        block = np.empty(nbytes + ALIGNMENT, np.uint8)
        address = block.__array_interface__["data"][0]
        return block, address + -address % ALIGNMENT

    def write(self, storage: Storage, array: np.ndarray, start: int = 0) -> None:
        start += -storage.block.ctypes.data % ALIGNMENT
        np.ndarray(array.shape, array.dtype, storage.block, start)[...] = array

    def read(self, blob: Blob) -> np.ndarray:
        return np.asarray(Window(blob)).view(blob.layout.dtype.numpy)

    def link(self, plan: Plan, fixed: bool) -> Executable:
        return CPUExecutable(self, plan, fixed)


def _cycles(algorithm: Algorithm) -> float:
    """A rough guess at a launch's time on one core."""
    points, lanes = prod(algorithm.extents), host_target().vector_bytes // 4
    if algorithm.kind == "contract":
        return points / lanes / 2
    work = sum(found.detail.cost if found.op == "apply" else 1 for found in algorithm.instructions)
    return points * work / lanes / 2 + algorithm.traffic() / 32


class CPUExecutable(Executable):
    """The plan as a table for the driver, cut into segments between host steps."""

    def __init__(self, ctx: Context, plan: Plan, fixed: bool) -> None:
        self.ctx, self.plan, self.fixed = ctx, plan, fixed
        self.constants = np.frombuffer(plan.constants or bytes(8), np.uint8)
        self.constants_address = self.constants.ctypes.data
        self.zero_slot = FIRST_BLOB + plan.blobs  # sizes are offsets from this slot
        self.pack = struct.Struct(f"={self.zero_slot}Q8x{plan.number_format}").pack
        self.table = self._tabulate(current_pool())

    def _tabulate(self, pool: Pool) -> _Table:
        words: list[int] = []
        places: list[tuple[int, Algorithm, int]] = []
        cuts: list[tuple[int, HostStep | None]] = []
        built: dict[Any, tuple[int, list[int], int, float]] = {}  # a loop launches one algorithm many times
        total = since_cut = 0.0
        for position, step in enumerate(self.plan.steps):
            if isinstance(step, HostStep):
                cuts.append((len(words), step))
                continue
            if since_cut > SEGMENT_CYCLES and position <= self.plan.first_write:
                cuts.append((len(words), None))
                since_cut = 0
            start, cycles = len(words), 0.0
            words += [0, 0]
            for (algorithm, pointers), ahead in zip(step.launches, _needed_next(step), strict=True):
                pointers += ahead
                stretches = tuple([pointer.per_slice for pointer in ahead])
                key = id(algorithm), stretches  # they decide the layout of the arguments, and differ between turns
                if key not in built:
                    kernel, sizes, items = schedule(algorithm, host_target(), self.fixed, stretches)
                    built[key] = native.kernel_address(kernel), sizes, items, _cycles(algorithm)
                address, sizes, items, each = built[key]
                cycles += each * max(step.slices, 1)
                places.append((len(words), algorithm, max(step.slices, 1)))
                length = driver.LAUNCH_WORDS + driver.ARGUMENT_WORDS * (len(pointers) + len(sizes))
                words += [length, address, items, bool(step.slices), 0]
                for slot, offset, per_slice, per_thread in pointers:
                    words += [slot, offset + 8 * (self.zero_slot + 1) * (slot == NUMBERS), per_slice, per_thread]
                for size in sizes:
                    words += [self.zero_slot, size, 0, 0]
            words[start : start + 2] = len(words) - start, _chunks(step, items, cycles, pool.threads)
            total, since_cut = total + cycles, since_cut + cycles
        arena_bytes = self.plan.arena_bytes + pool.threads * self.plan.thread_bytes
        return _Table(pool, words, [*cuts, (len(words), None)], places, arena_bytes, total > WAKE_CYCLES)

    def run(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> None:
        table = self.table
        pool = table.pool
        if pool is not shared.pool:
            table = self.table = self._tabulate(current_pool())
            pool = table.pool
        if table.wakes and pool.sleepers:
            pool.wake()
        arena = self.ctx.provide(Storage(table.arena_bytes)) if table.arena_bytes else None
        addresses = [blob.storage.ptr + blob.offset * blob.layout.itemsize for blob in blobs]
        bases = self.pack(0, self.constants_address, arena.ptr if arena else 0, *addresses, *numbers)
        for start, end, host_step in table.segments:
            pool.drive(pool.address, start, end, bases)
            if host_step is None or (host_step.guards and arena and _all_passed(host_step, arena)):
                continue
            host_step.function(*host_step.blobs(arena, blobs))

    def measure(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> list[Timing]:
        table = self.table = self._tabulate(current_pool())
        table.pool.state[driver.PROFILING] = 1
        start = time.perf_counter()
        try:
            self.run(blobs, numbers)
        finally:
            table.pool.state[driver.PROFILING] = 0
        seconds = time.perf_counter() - start
        ticks = [int(table.words[place + driver.LAUNCH_TICKS]) for place, _, _ in table.places]
        # A launch that one thread runs alone holds up the others, so its ticks count in full.
        shares = [tick / sharers for tick, sharers in zip(ticks, table.sharers(), strict=True)]
        return [
            Timing(algorithm.name, seconds * share / (sum(shares) or 1), algorithm, repeats)
            for share, (_, algorithm, repeats) in zip(shares, table.places, strict=True)
        ]


def _all_passed(guard: HostStep, arena: Storage) -> bool:
    """Looks at the summaries where they lie: making Blobs of them would show in a short step."""
    for (slot, offset, _, _), _ in guard.windows:
        if slot != ARENA or ctypes.c_int64.from_address(arena.ptr + offset).value != PASSED:
            return False
    return True


def _needed_next(phase: Phase) -> list[tuple[Pointer, ...]]:
    """For each contraction of a sliced phase, the memory that is first touched between it and the next contraction."""
    ahead: list[list[Pointer]] = [[] for _ in phase.launches]
    contractions = [position for position, launch in enumerate(phase.launches) if launch.algorithm.kind == "contract"]
    seen: list[Pointer] = []
    for position, launch in enumerate(phase.launches if contractions else ()):
        for pointer in launch.pointers:
            size = pointer.per_slice
            if size in PREFETCHED_BYTES and not any(
                p.slot == pointer.slot and abs(p.offset - pointer.offset) < size for p in seen
            ):
                seen.append(pointer)
                before = [earlier for earlier in contractions if earlier < position]
                # What a slice needs before its first contraction is fetched during the slice before it.
                ahead[(before or contractions)[-1]].append(
                    pointer._replace(offset=pointer.offset + size * (not before))
                )
    return [tuple(pointers[:3]) for pointers in ahead]


def _chunks(phase: Phase, items: int, cycles: float, threads: int) -> int:
    if phase.slices:
        return phase.slices
    wanted = int(cycles // CHUNK_CYCLES)
    if threads == 1 or wanted < 2:
        return 1
    return min(items, wanted if wanted < threads else threads * min(CHUNKS_PER_THREAD, max(1, wanted // threads // 4)))


class _Table:
    def __init__(
        self,
        pool: Pool,
        words: list[int],
        cuts: list[tuple[int, HostStep | None]],
        places: list[tuple[int, Algorithm, int]],
        arena_bytes: int,
        wakes: bool,
    ) -> None:
        self.pool, self.places, self.arena_bytes, self.wakes = pool, places, arena_bytes, wakes
        self.words = np.array(words, np.int64)
        address, starts = self.words.ctypes.data, [0] + [end for end, _ in cuts]
        self.segments = [
            (address + 8 * start, address + 8 * end, step) for start, (end, step) in zip(starts, cuts, strict=False)
        ]

    def sharers(self) -> list[int]:
        """For each launch, how many threads can work on it."""
        counts, phase, end = [], 0, 0
        for place, _, _ in self.places:
            while place >= end:
                phase, end = end, end + int(self.words[end])
            counts.append(min(self.pool.threads, int(self.words[phase + 1])))
        return counts
