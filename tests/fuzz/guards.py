"""Guarded memory: a kernel that leaves its buffer ends the process on the cpu, and is found out on opencl.

A cpu buffer has exactly the size that was asked for, and lies flush against a forbidden page at its start or at its
end, by chance. The rest of its pages is canaries. An opencl buffer lies between canaries. Nothing is pooled, and each
temporary in a program's arena is guarded like a buffer of its own.
"""

import ctypes
import mmap
import random
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from weakref import WeakSet

import numpy as np

import framework as fw
from framework.devices.cpu import CPUContext
from framework.devices.opencl import OpenCLContext
from framework.graph import memory

PAGE = mmap.PAGESIZE
CANARY = 0xFF  # as a float it is NaN, so that reading it, or memory that was never written, spoils a result
MOST_BYTES = 1 << 28  # a larger buffer is a MemoryError, so that an extreme shape cannot exhaust the machine
MOST_UNCHECKED = 64  # freed opencl buffers that wait for a look, since each look waits for the queue

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_chance = random.Random(0)
_live, _freed, _damaged = WeakSet(), [], []


def _pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def _place(nbytes, start):
    """The span of `nbytes` within the pages from `start` on, flush against their first or their last byte."""
    start += _chance.choice([0, _pages(nbytes) - nbytes])
    return start, start + nbytes


class ArenaSize(int):
    """An arena's size, which carries the spans of its temporaries from the planner to the allocator."""

    def __new__(cls, nbytes, spans, planned):
        self = super().__new__(cls, nbytes)
        self.spans, self.planned = spans, planned
        return self

    def __add__(self, more):
        return ArenaSize(int(self) + more, self.spans, self.planned)


def _plan_apart(uses, *slices):
    if slices:  # the threads' scratch stays packed, at the arena's end
        return memory.plan_memory(uses, *slices)
    spans, top = {}, 0
    for buffer in dict.fromkeys(buffer for buffers in uses for buffer in buffers):
        spans[buffer] = _place(buffer.nbytes, top)
        top += _pages(buffer.nbytes) + PAGE
    return {buffer: start for buffer, (start, _) in spans.items()}, ArenaSize(top, list(spans.values()), top)


class Region:
    """A storage's memory with a page before and after it. `gaps` are the byte ranges that nothing may write."""

    def __init__(self, ctx, nbytes):
        if nbytes > MOST_BYTES:
            raise MemoryError(f"{ctx.device} is out of memory: {nbytes:,} bytes are more than the guards allow")
        self.ctx, self.nbytes, self.size = ctx, int(nbytes), _pages(nbytes) + 2 * PAGE
        is_arena = isinstance(nbytes, ArenaSize)
        spans = [*nbytes.spans, (nbytes.planned, self.nbytes)] if is_arena else [self.place()]
        self.start = PAGE if is_arena else PAGE + spans[0][0]
        edges = [0, *(PAGE + edge for span in spans for edge in span), self.size]
        self.gaps = list(zip(edges[::2], edges[1::2], strict=True))

    def inspect(self):
        if not all((found == CANARY).all() for found in self.canaries()):
            _damaged.append(f"a buffer of {self.nbytes} bytes on {self.ctx.device}")


class CPURegion(Region):
    def __init__(self, ctx, nbytes):
        super().__init__(ctx, nbytes)
        self.bytes = np.frombuffer(mmap.mmap(-1, self.size, mmap.MAP_PRIVATE), np.uint8)
        self.bytes[PAGE:-PAGE] = CANARY
        address = self.bytes.ctypes.data
        for start, end in self.gaps:
            if _mprotect(address + _pages(start), end - end % PAGE - _pages(start), 0):
                raise OSError(ctypes.get_errno(), "could not forbid a guard page")
        self.block, self.ptr = self.bytes[self.start : self.start + self.nbytes], address + self.start

    def place(self):
        return _place(self.nbytes, 0)

    def canaries(self):
        for start, end in self.gaps:
            yield self.bytes[start : _pages(start)]
            yield self.bytes[end - end % PAGE : end]

    def __call__(self):
        """A storage that is freed calls its `recycle`."""
        if not sys.is_finalizing():
            self.inspect()


class OpenCLRegion(Region):
    def __init__(self, ctx, nbytes):
        super().__init__(ctx, nbytes)
        if len(_freed) > MOST_UNCHECKED:
            _inspect_freed()
        flags = ctx.cl.mem_flags.READ_WRITE | ctx.cl.mem_flags.COPY_HOST_PTR
        self.whole = ctx.cl.Buffer(ctx.queue.context, flags, hostbuf=np.full(self.size, CANARY, np.uint8))
        self.block, self.ptr = self.whole.get_sub_region(PAGE, max(self.nbytes, 1)), 0

    def place(self):
        return 0, self.nbytes

    def canaries(self):
        found = np.empty(self.size, np.uint8)
        self.ctx.cl.enqueue_copy(self.ctx.queue, found, self.whole)
        return [found[start:end] for start, end in self.gaps]

    def __call__(self):
        _freed.append(self)


def _provider(kind):
    def provide(ctx, storage):
        storage.recycle = region = kind(ctx, storage.nbytes)
        storage.block, storage.ptr = region.block, region.ptr
        _live.add(region)
        return storage

    return provide


def _cpu_write(ctx, storage, array, start=0):
    """The device's own takes a block to be aligned."""
    window = (ctypes.c_uint8 * array.nbytes).from_address(storage.ptr + start)
    np.ndarray(array.shape, array.dtype, window)[...] = array


def _inspect_freed():
    while _freed:
        _freed.pop().inspect()


def check():
    """Fail if any canary has changed. A Hypothesis test calls this in each example, to blame the right one."""
    _inspect_freed()
    for region in list(_live):
        region.inspect()
    found, _damaged[:] = sorted(set(_damaged)), []
    assert not found, f"a kernel wrote outside {' and '.join(found)}"


@contextmanager
def guarded():
    """Guard all memory that is allocated in a block."""
    patches = [
        patch.object(CPUContext, "provide", _provider(CPURegion)),
        patch.object(CPUContext, "write", _cpu_write),
        patch.object(OpenCLContext, "provide", _provider(OpenCLRegion)),
        patch("framework.graph.program.plan_memory", _plan_apart),
    ]
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        fw.set_default_dtype(fw.get_default_dtype())  # forgets the programs that were planned before
        stack.callback(fw.set_default_dtype, fw.get_default_dtype())
        yield
