"""The cpu device: NumPy's memory, LLVM's kernels, and one native call for a run of launches."""

from __future__ import annotations

import ctypes
import platform
import struct
import time
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from framework.devices import native
from framework.devices.blob import Blob, Storage
from framework.devices.context import Context, Traits
from framework.devices.device import Device
from framework.devices.interrupts import poll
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
from framework.devices.pool import current_pool, get_num_threads, shared
from framework.kernels.algorithm import Algorithm
from framework.kernels.cpu import driver
from framework.kernels.cpu.kernel import schedule
from framework.kernels.cpu.loops import summed_in_lanes
from framework.kernels.cpu.target import host_target

CHUNK_CYCLES = 6_000  # less work than this is not worth handing to another thread
WAKE_CYCLES = 100_000  # nor is less than this worth waking one
SEGMENT_CYCLES = 200_000_000  # between looks at Ctrl-C
CHUNKS_PER_THREAD = 16
KEPT_ARENA_BYTES = 1 << 17  # a compiled step keeps a smaller one for itself, since allocating it would show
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

    def sum_order(self, algorithm: Algorithm) -> object:
        return summed_in_lanes(algorithm, host_target())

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


class _Place(NamedTuple):
    """A launch in the table."""

    word: int
    algorithm: Algorithm
    repeats: int
    sharers: int  # the threads that can work on it


class _Table:
    """A plan as words for the driver, on one pool. It is cut into segments where Python has something to do."""

    def __init__(self, plan: Plan, fixed: bool) -> None:
        self.pool, self.fixed = current_pool(), fixed
        self.arena_bytes = plan.arena_bytes + self.pool.threads * plan.thread_bytes
        self.spare_arena: dict[str, Storage] = {}
        self.keeps_arena = fixed and 0 < self.arena_bytes < KEPT_ARENA_BYTES
        self.places: list[_Place] = []
        words: list[int] = []
        cuts: list[tuple[int, HostStep | None]] = []
        built: dict[Any, tuple[int, list[int], int, float]] = {}  # a loop launches one algorithm many times
        total = at_cut = 0.0
        for position, step in enumerate(plan.steps):
            if total - at_cut > SEGMENT_CYCLES and position <= plan.first_write:
                cuts.append((len(words), HostStep("Poll", poll, []) if fixed else None))
                at_cut = total
            if isinstance(step, HostStep):
                cuts.append((len(words), step))
            else:
                total += self._add_phase(words, step, FIRST_BLOB + plan.blobs, built)
        cuts.append((len(words), None))
        self._addresses = [address for address, *_ in built.values()]  # which keep the kernels loaded
        self.wakes = total > WAKE_CYCLES
        self.words = np.array(words, np.int64)
        ends = [self.words.ctypes.data + 8 * end for end in (0, *(end for end, _ in cuts))]
        flushes = fixed and plan.writes_state  # denormals would slow a training step as its gradients shrink
        self._headers = np.array([(self.pool.address, *span, flushes) for span in pairwise(ends)], np.int64)
        self.segments = [(header.ctypes.data, step) for header, (_, step) in zip(self._headers, cuts, strict=True)]

    def _add_phase(self, words: list[int], phase: Phase, zero_slot: int, built: dict[Any, Any]) -> float:
        """Returns a guess at its cycles. Sizes are offsets from `zero_slot`, and the numbers lie after that slot."""
        start, cycles, repeats, starts = len(words), 0.0, max(phase.slices, 1), []
        words += [0, 0]
        for (algorithm, pointers), ahead in zip(phase.launches, _needed_next(phase), strict=True):
            pointers += ahead
            stretches = tuple([pointer.per_slice for pointer in ahead])
            key = id(algorithm), stretches  # they decide the layout of the arguments, and differ between turns
            if key not in built:
                kernel, sizes, items = schedule(algorithm, host_target(), self.fixed, stretches)
                built[key] = native.kernel_address(kernel), sizes, items, _cycles(algorithm)
            address, sizes, items, each = built[key]
            cycles += each * repeats
            starts.append((len(words), algorithm))
            length = driver.LAUNCH_WORDS + driver.ARGUMENT_WORDS * (len(pointers) + len(sizes))
            words += [length, address, items, bool(phase.slices), 0]
            for slot, offset, per_slice, per_thread in pointers:
                words += [slot, offset + 8 * (zero_slot + 1) * (slot == NUMBERS), per_slice, per_thread]
            for size in sizes:
                words += [zero_slot, size, 0, 0]
        chunks = _chunks(phase, items, cycles, self.pool.threads)
        words[start : start + 2] = len(words) - start, chunks
        self.places += [_Place(*launch, repeats, min(self.pool.threads, chunks)) for launch in starts]
        return cycles


class CPUExecutable(Executable):
    def __init__(self, ctx: Context, plan: Plan, fixed: bool) -> None:
        self.ctx, self.plan, self.fixed = ctx, plan, fixed
        self.constants = np.frombuffer(plan.constants or bytes(8), np.uint8)
        self.constants_address = self.constants.ctypes.data
        self.pack = struct.Struct(f"={FIRST_BLOB + plan.blobs}Q8x{plan.number_format}").pack
        self.table = _Table(plan, fixed)

    def run(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> None:
        table = self.table
        if table.pool is not shared.pool:
            table = self.table = _Table(self.plan, self.fixed)
        pool, arena = table.pool, None
        if table.keeps_arena:
            arena = table.spare_arena.pop("arena", None)  # in one step, since other threads may run it too
        if arena is None and table.arena_bytes:
            arena = self.ctx.provide(Storage(table.arena_bytes))
        words = [0, self.constants_address, arena.ptr if arena else 0]
        for blob in blobs:
            words.append(blob.storage.ptr + blob.offset * blob.layout.itemsize if blob.offset else blob.storage.ptr)
        bases = self.pack(*words, *numbers)
        for segment, host_step in table.segments:
            if table.wakes and pool.sleepers:
                pool.wake()
            pool.drive(segment, bases)
            if host_step is not None and not (host_step.guards and arena and _all_passed(host_step, arena)):
                host_step.function(*host_step.blobs(arena, blobs))
        if arena and table.keeps_arena:
            table.spare_arena["arena"] = arena

    def measure(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> list[Timing]:
        if self.table.pool is not shared.pool:
            self.table = _Table(self.plan, self.fixed)
        table = self.table
        counters = [place.word + driver.LAUNCH_TICKS for place in table.places]
        table.words[counters], table.pool.state[driver.PROFILING] = 0, 1
        start = time.perf_counter()
        try:
            self.run(blobs, numbers)
        finally:
            table.pool.state[driver.PROFILING] = 0
        seconds = time.perf_counter() - start
        # A launch that one thread runs alone holds up the others, so its ticks count in full.
        shares = table.words[counters] / [place.sharers for place in table.places]
        times = (shares * (seconds / (shares.sum() or 1))).tolist()
        return [
            Timing(place.algorithm.name, taken, place.algorithm, place.repeats)
            for taken, place in zip(times, table.places, strict=True)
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
