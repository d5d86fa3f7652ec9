"""What the opencl and cuda devices share: building kernels, and turning a plan into commands that a queue can take."""

from __future__ import annotations

import hashlib
import struct
import threading
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from framework.devices.blob import Blob, Layout, Storage
from framework.devices.context import Context
from framework.devices.device import Device
from framework.devices.interrupts import Interrupts
from framework.devices.launch import ARENA, CONSTANTS, NUMBERS, PASSED, Executable, HostStep, Plan, Pointer, Timing
from framework.dtypes import arithmetic_type, int64
from framework.kernels.algorithm import Algorithm, IndexMap, Step
from framework.kernels.c import Dialect
from framework.kernels.expr import Instruction, select, trace_formula
from framework.kernels.gpu.gemm import ALIGNMENT, Gemm, find_gemm
from framework.kernels.gpu.grid import Limits
from framework.kernels.gpu.kernel import GPUKernel, schedule

ZERO = 0  # the base of words that are the same in every run


class Command(NamedTuple):
    """One launch. Its words are `words[start:end]` of a run, and the addresses among them lie in `slots`."""

    kernel: GPUKernel | Gemm
    groups: int
    start: int
    end: int
    slots: list[int]
    algorithm: Algorithm


@dataclass
class Segment:
    """Commands that need no word from the host, then the verdict on the `checks` among them, then a host step."""

    commands: list[Command] = field(default_factory=list)
    functions: list[Any] = field(default_factory=list)  # each command's built kernel
    checks: list[HostStep] = field(default_factory=list)
    flag: Pointer | None = None  # holds the number of the first check that failed, or 0
    host: HostStep | None = None
    table: Storage | None = None  # where the commands that need it find a copy of the words
    graph: Any = None  # the device's own record of the commands


class GPUContext(Context):
    """A device with one in-order queue, so that freed memory can be reused at once."""

    dialect: Dialect
    limits: Limits
    has_graphs = False  # compiled steps are replayed, so their kernels cannot take words as arguments
    has_blas = False

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.lock = threading.RLock()
        self._functions: dict[GPUKernel, Any] = {}

    @abstractmethod
    def build(self, source: str, kernels: dict[str, GPUKernel]) -> dict[str, Any]:
        """Compile `source`, and return what `submit` needs of each kernel, by symbol."""

    @abstractmethod
    def copy_out(self, array: np.ndarray, storage: Storage, start: int) -> None:
        """Wait for the queue, and fill `array` from byte `start` on."""

    @abstractmethod
    def submit(self, segment: Segment, words: np.ndarray, blocks: Sequence[Any]) -> None:
        """Queue the commands. `blocks` has the memory of each slot."""

    def read(self, blob: Blob) -> np.ndarray:
        layout = blob.layout
        low, high = layout.reach
        if low == high:
            return np.empty(layout.shape, layout.dtype.numpy)
        memory = np.empty((high - low) * layout.itemsize, np.uint8)
        self.copy_out(memory, blob.storage, (blob.offset + low) * layout.itemsize)
        strides = [stride * layout.itemsize for stride in layout.strides]
        return np.ndarray(layout.shape, layout.dtype.numpy, memory, -low * layout.itemsize, strides)

    def link(self, plan: Plan, fixed: bool) -> Executable:
        return GPUExecutable(self, plan, fixed, self.has_blas)

    def functions(self, kernels: Sequence[GPUKernel]) -> dict[GPUKernel, Any]:
        """The kernels that are not built yet go into one source file, since each file has a large fixed cost."""
        with self.lock:
            sources, symbols = {}, {}
            for kernel in dict.fromkeys(kernel for kernel in kernels if kernel not in self._functions):
                text = kernel.render("@", self.dialect)
                symbols[kernel] = symbol = f"{kernel.algorithm.name}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
                sources[symbol] = text.replace("@", symbol)
            if sources:
                source = self.dialect.prelude + "".join(sources.values())
                built = self.build(source, {symbol: kernel for kernel, symbol in symbols.items()})
                self._functions.update({kernel: built[symbol] for kernel, symbol in symbols.items()})
            return self._functions


def _flag_algorithm() -> Algorithm:
    """From the flag so far, a check's summary and that check's number, to the next flag."""
    formula = trace_formula(lambda flag, summary, at: select(flag.eq(0) & summary.ne(PASSED), at, flag), (int64,) * 3)
    loads = [Instruction("load", (), int64, position) for position in range(3)]
    instructions = (*loads, Instruction("apply", (0, 1, 2), int64, formula))
    maps = tuple([IndexMap(pointer, 0, ()) for pointer in range(4)])
    return Algorithm(
        "KernelCheck", "map", (), 0, (int64,) * 4, maps, instructions, (Step(3, 3, None, None, 0, False, True),)
    )


_FLAG = _flag_algorithm()


class GPUExecutable(Executable):
    """Each word of each command is a fixed offset from one of a run's bases: 0, a slot's address, or a number.

    An index check does not stop the queue. It sets a flag on the device, the kernels after it do nothing if that is
    set, and the host looks at the flag once they are all queued.
    """

    def __init__(self, ctx: GPUContext, plan: Plan, fixed: bool, blas: bool) -> None:
        self.ctx, self.plan, self.fixed, self.blas = ctx, plan, fixed, blas
        self.first_number = ARENA + 1 + plan.blobs
        self.pack = struct.Struct(f"={8 * ARENA}x{plan.blobs + 1}q{plan.number_format}").pack
        self.constants = np.frombuffer(plan.constants, np.int64).tolist()
        self.arena_bytes = plan.arena_bytes
        self.segments = [Segment()]
        self._words: list[tuple[int, int]] = []  # base and offset
        self._schedules: dict[Any, tuple[GPUKernel, list[int], int]] = {}  # a loop launches one algorithm many times
        self._sums, self._sums_bytes = Pointer(ARENA, 0), 0  # where a library call leaves them for an epilogue
        self.library_words: list[int] = []
        for step in plan.steps:
            segment = self.segments[-1]
            if not isinstance(step, HostStep):
                for algorithm, pointers in step.launches:
                    if not (blas and self._add_gemm(algorithm, pointers)):
                        self._add_kernel(algorithm, pointers, segment.flag)
            elif step.guards and (len(step.windows) > 1 or step is not plan.steps[-1]):
                segment.checks.append(step)
                for summary, _ in step.windows:
                    earlier, segment.flag = segment.flag or self._constant(0), self._extra_memory(8)
                    self._add_kernel(_FLAG, (earlier, summary, self._constant(len(segment.checks)), segment.flag), None)
            else:
                segment.host = step
                self.segments.append(Segment())
        self.bases, self.offsets = np.array(self._words, np.int64).reshape(-1, 2).T.copy()
        self.shield = Interrupts if plan.first_write < len(plan.steps) - 1 else nullcontext
        functions = ctx.functions([kernel for kernel, _, _ in self._schedules.values()])
        for segment in self.segments:
            kernels = [command.kernel for command in segment.commands]
            segment.functions = [None if isinstance(kernel, Gemm) else functions[kernel] for kernel in kernels]
            if any(isinstance(kernel, Gemm) or kernel.tabled for kernel in kernels):
                segment.table = ctx.provide(Storage(self.offsets.nbytes))

    def _constant(self, value: int) -> Pointer:
        self.constants.append(value)
        return Pointer(CONSTANTS, 8 * len(self.constants) - 8)

    def _extra_memory(self, nbytes: int) -> Pointer:
        start = self.arena_bytes + -self.arena_bytes % 256
        self.arena_bytes = start + nbytes
        return Pointer(ARENA, start)

    def _word(self, pointer: Pointer) -> tuple[int, int]:
        if pointer.slot == CONSTANTS:
            return ZERO, self.constants[pointer.offset // 8]
        return (self.first_number + pointer.offset // 8, 0) if pointer.slot == NUMBERS else pointer[:2]

    def _add_kernel(self, algorithm: Algorithm, pointers: Sequence[Pointer], guard: Pointer | None) -> None:
        numbers = frozenset([at for at, pointer in enumerate(pointers) if pointer.slot in (NUMBERS, CONSTANTS)])
        temporaries = frozenset([at for at, pointer in enumerate(pointers) if pointer.slot == ARENA])
        key = algorithm, numbers, temporaries, guard is not None
        if key not in self._schedules:
            kernel, sizes, groups = schedule(algorithm, self.ctx.limits, self.fixed, *key[1:])
            tabled = kernel.tabled or (self.fixed and self.ctx.has_graphs)
            self._schedules[key] = kernel._replace(tabled=tabled), sizes, groups
        kernel, sizes, groups = self._schedules[key]
        pointers, start = [*pointers, guard] if guard else pointers, len(self._words)
        self._words += [*map(self._word, pointers), *((ZERO, size) for size in sizes)]
        slots = [pointers[position].slot for position in kernel.buffers]
        self.segments[-1].commands.append(Command(kernel, groups, start, len(self._words), slots, algorithm))

    def _add_gemm(self, algorithm: Algorithm, pointers: Sequence[Pointer]) -> bool:
        """Add a library call, if one fits. Its words are the addresses of all the A's, then the B's, then the C's."""
        segment, start = self.segments[-1], len(self._words)
        gemm = find_gemm(algorithm, may_write=segment.flag is None)  # a library call would not heed the flag
        if gemm is None:
            return False
        wide = arithmetic_type(gemm.dtype)
        if gemm.epilogue:
            if (needed := prod(gemm.epilogue.extents) * wide.itemsize) > self._sums_bytes:
                self._sums, self._sums_bytes = self._extra_memory(needed), needed
            pointers = [*pointers, self._sums]
        words = [
            (pointers[found.pointer].slot, pointers[found.pointer].offset + offset * dtype.itemsize)
            for found, dtype in ((gemm.A, gemm.dtype), (gemm.B, gemm.dtype), (gemm.C, wide))
            for offset in found.offsets
        ]
        if any(offset % ALIGNMENT for _, offset in words):
            return False
        self._words += words
        self.library_words += range(start, len(self._words))
        slots = [pointers[found.pointer].slot for found in (gemm.A, gemm.B, gemm.C)]
        segment.commands.append(Command(gemm, len(gemm.C.offsets), start, len(self._words), slots, algorithm))
        if gemm.epilogue:
            self._add_kernel(gemm.epilogue, pointers, segment.flag)
        return True

    @cached_property
    def _without_blas(self) -> GPUExecutable:
        return GPUExecutable(self.ctx, self.plan, self.fixed, blas=False)

    def run(self, blobs: Sequence[Blob], numbers: Sequence[float], timings: list[Timing] | None = None) -> None:
        ctx = self.ctx
        arena = ctx.provide(Storage(self.arena_bytes))
        addresses = [blob.storage.ptr + blob.offset * blob.layout.itemsize for blob in blobs]
        words = np.frombuffer(self.pack(arena.ptr, *addresses, *numbers), np.int64)[self.bases] + self.offsets
        if self.library_words and (words[self.library_words] % ALIGNMENT).any():
            return self._without_blas.run(blobs, numbers, timings)
        blocks = [None] * ARENA + [arena.block] + [blob.storage.block for blob in blobs]
        for segment in self.segments:
            with ctx.lock, self.shield():
                if segment.table is not None:
                    ctx.write(segment.table, words)
                if timings is not None:
                    timings += self._time(segment, words, blocks)
                elif segment.commands:
                    ctx.submit(segment, words, blocks)
            if segment.flag and (failed := ctx.read(Blob(arena, Layout(ctx, int64, ()), segment.flag.offset // 8))):
                check = segment.checks[int(failed) - 1]
                check.function(*check.blobs(arena, blobs))
            if segment.host is not None:
                segment.host.function(*segment.host.blobs(arena, blobs))

    def _time(self, segment: Segment, words: np.ndarray, blocks: Sequence[Any]) -> Iterator[Timing]:
        self.ctx.synchronize()
        for command, function in zip(segment.commands, segment.functions, strict=True):
            start = time.perf_counter()
            self.ctx.submit(Segment([command], [function], table=segment.table), words, blocks)
            self.ctx.synchronize()
            yield Timing(command.algorithm.name, time.perf_counter() - start, command.algorithm, 1)

    def measure(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> list[Timing]:
        timings: list[Timing] = []
        self.run(blobs, numbers, timings)
        return timings
