"""The native code that runs a table of launches, on the calling thread and on the pool's workers.

A table is a list of int64 words. One call runs a segment of it, whose phases run one after another:

    segment:  pool, address of the first phase, end address, whether denormal results are flushed to zero
    phase:    words in the phase, chunks, launches...
    launch:   words in the launch, kernel address, items, whether sliced, clock ticks (when profiling), arguments...
    argument: slot, offset, step per chunk, step per thread

A chunk runs every launch of its phase: all of a sliced launch's items, and its share of any other's. An argument's
value is `bases[slot] + offset + chunk * step + thread * step`.

Each thread has a lane of chunks, the same share in every phase so that its cache stays useful, and steals from the
far end of the other lanes when done. The caller waits only for chunks that have been claimed, so it finishes alone
if no worker shows up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from framework.dtypes import bool_, int32, int64
from framework.kernels.builder import Index, Value
from framework.kernels.cpu.target import Target
from framework.kernels.llvm import POINTER, LLVMBuilder, typed

SEGMENT_WORDS, PHASE_WORDS, LAUNCH_WORDS, ARGUMENT_WORDS = 4, 2, 5, 4
LAUNCH_TICKS = 4
# Words of the pool's shared state. What different threads write lies on different cache lines.
LINE = 16
THREADS, PHASE, BASES, FLUSHES, PROFILING, OWNED, DONE, FIRST_LANE = 0, 1, 2, 3, 4, LINE, 2 * LINE, 3 * LINE
SPINS_PER_YIELD = 256
X86_CONTROL = 0x1F80  # the default floating-point mode
X86_FLUSH, ARM_FLUSH = 1 << 15, 1 << 24  # the bit of the mode that flushes denormals


class _Routine(LLVMBuilder):
    """A function of int64 arguments, some of which are addresses of words."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def at(self, base: Index, word: Index = 0) -> Value:
        return self.convert("inttoptr", self.index(base + word * 8), POINTER)

    def read(self, base: Index, word: Index = 0) -> Value:
        return self.emit(f"load atomic i64, {typed(self.at(base, word))} acquire, align 8", int64)

    def write(self, base: Index, word: Index, value: Index) -> None:
        self.line(f"store atomic {typed(self.index(value))}, {typed(self.at(base, word))} release, align 8")

    def increase(self, base: Index, word: Index, value: Index) -> None:
        self.emit(f"atomicrmw add {typed(self.at(base, word))}, {typed(self.index(value))} acq_rel", int64)

    def swap(self, base: Index, word: Index, old: Index, new: Index) -> Value:
        operands = ", ".join(map(typed, (self.at(base, word), self.index(old), self.index(new))))
        pair = self.emit(f"cmpxchg {operands} acq_rel acquire", int64)
        return self.emit(f"extractvalue {{i64, i1}} {pair.text}, 1", bool_)

    def run(self, function: str, *args: Index) -> None:
        self.line(f"call void {function}({', '.join(typed(self.index(arg)) for arg in args)})")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        label = self.name()
        self.line(f"br label {label}.test\n{label[1:]}.test:")
        with self.branch(condition()):
            yield
            self.line(f"br label {label}.test\n{label[1:]}.unreached:")

    def pause(self, spins: Value) -> None:
        """Wait a moment. Now and then, offer the core to others, who may hold the chunk that we wait for."""
        if self.target.is_x86:
            self.invoke("llvm.x86.sse2.pause", [], None)
        with self.branch(self.binary("eq", spins % SPINS_PER_YIELD, SPINS_PER_YIELD - 1)):
            self.invoke("SwitchToThread" if "windows" in self.target.triple else "sched_yield", [], int32, pure=False)

    def set_float_mode(self, flushes: Value) -> None:
        """IEEE arithmetic, whatever mode another library has left the thread in, but for flushing if that is 1."""
        if self.target.is_x86:
            mode = self.allocate(int32, 1)
            self.store(mode, int32, self.convert("trunc", self.index(flushes * X86_FLUSH + X86_CONTROL), int32))
            self.invoke("llvm.x86.sse.ldmxcsr", [mode], None)
        else:
            self.invoke("llvm.aarch64.set.fpcr", [self.index(flushes * ARM_FLUSH)], None)

    @contextmanager
    def restoring_float_mode(self) -> Iterator[None]:
        if self.target.is_x86:
            saved = self.allocate(int32, 1)
            self.invoke("llvm.x86.sse.stmxcsr", [saved], None)
            yield
            self.invoke("llvm.x86.sse.ldmxcsr", [saved], None)
        else:
            saved = self.invoke("llvm.aarch64.get.fpcr", [], int64, pure=False)
            yield
            self.invoke("llvm.aarch64.set.fpcr", [saved], None)


def _run_launch(code: _Routine, launch: Value, bases: Value, chunk: Value, chunks: Value, thread: Value) -> None:
    count = (code.read(launch) - LAUNCH_WORDS) // ARGUMENT_WORDS
    block = code.convert("ptrtoint", code.emit(f"alloca i64, {typed(count)}", POINTER), int64)
    with code.loop(0, count) as position:
        start = launch + (position * ARGUMENT_WORDS + LAUNCH_WORDS) * 8
        slot, offset, per_chunk, per_thread = (code.read(start, word) for word in range(ARGUMENT_WORDS))
        code.write(block, position, code.read(bases, slot) + offset + chunk * per_chunk + thread * per_thread)
    items, sliced = code.read(launch, 2), code.binary("ne", code.read(launch, 3), 0)
    first, end = (
        code.op("select", (sliced, code.index(whole), code.index(items * part // chunks)), int64)
        for whole, part in ((0, chunk), (items, chunk + 1))
    )
    kernel = code.at(code.read(launch, 1))
    code.line(f"call void {kernel.text}({typed(code.at(block))}, {typed(first)}, {typed(end)})")


def _run_chunk(code: _Routine, pool: Value, phase: Value, bases: Value, chunk: Value, thread: Value) -> None:
    cursor, end = code.variable(phase + PHASE_WORDS * 8), phase + code.read(phase) * 8
    profiling = code.binary("ne", code.read(pool, PROFILING), 0)
    with code.repeat(lambda: code.binary("lt", cursor.get(), end)):
        launch = cursor.get()
        for sign in (-1, 1):
            if sign > 0:
                code.run("@run_launch", launch, bases, chunk, code.read(phase, 1), thread)
            with code.branch(profiling):
                name = "llvm.readcyclecounter" if code.target.is_x86 else "llvm.readsteadycounter"
                code.increase(launch, LAUNCH_TICKS, code.invoke(name, [], int64, pure=False) * sign)
        cursor.set(launch + code.read(launch) * 8)


def _take_chunks(code: _Routine, pool: Value, thread: Value) -> None:
    """A lane is `next << 32 | end`. The phase is read after a claim, when it cannot change until we report."""
    threads, finished = code.read(pool, THREADS), code.variable(code.index(0))
    with code.loop(0, threads) as distance:
        word, own = (thread + distance) % threads * LINE + FIRST_LANE, code.binary("eq", distance, 0)
        seen = code.variable(code.index(0))

        def has_chunks() -> Value:
            seen.set(code.read(pool, word))
            return code.binary("lt", seen.get() // (1 << 32), seen.get() % (1 << 32))

        with code.repeat(has_chunks):
            lane = seen.get()
            with code.branch(code.swap(pool, word, lane, code.op("select", (own, lane + (1 << 32), lane - 1), int64))):
                chunk = code.op("select", (own, lane // (1 << 32), code.index(lane % (1 << 32) - 1)), int64)
                with code.branch(code.binary("eq", finished.get(), 0)):
                    code.set_float_mode(code.read(pool, FLUSHES))
                code.run("@run_chunk", pool, code.read(pool, PHASE), code.read(pool, BASES), chunk, thread)
                finished.set(finished.get() + 1)
    with code.branch(code.binary("ne", finished.get(), 0)):
        code.increase(pool, DONE, finished.get())


def _work(code: _Routine, pool: Value, thread: Value, patience: Value) -> None:
    """A worker's life: it returns, to sleep in Python, once it has found nothing `patience` times in a row.
    It never does so while a segment runs, since only Python could wake it for the phases to come."""
    idle = code.variable(code.index(0))
    with code.restoring_float_mode(), code.repeat(lambda: code.binary("lt", idle.get(), patience)):
        lane = code.read(pool, thread * LINE + FIRST_LANE)
        code.pause(idle.get())
        idle.set(idle.get() + 1)
        with code.branch(code.binary("eq", idle.get(), patience)):
            idle.set(code.index(patience * (1 - code.read(pool, OWNED))))
        with code.branch(code.binary("lt", lane // (1 << 32), lane % (1 << 32))):
            code.run("@take_chunks", pool, thread)
            idle.set(code.index(0))


def _drive(code: _Routine, segment: Value, bases: Value) -> None:
    """Slot 0 is `bases` itself, which also holds the run-time numbers."""
    with code.restoring_float_mode():
        code.run("@run_phases", *(code.read(segment, word) for word in range(SEGMENT_WORDS)), bases)


def _run_phases(code: _Routine, pool: Value, start: Value, end: Value, flushes: Value, bases: Value) -> None:
    code.set_float_mode(flushes)
    code.write(bases, 0, bases)
    cursor, threads = code.variable(start), code.read(pool, THREADS)
    owner = code.swap(pool, OWNED, 0, 1)  # a second Python thread does its work alone
    with code.repeat(lambda: code.binary("lt", cursor.get(), end)):
        phase = cursor.get()
        chunks = code.read(phase, 1)
        shared = code.op("and", (owner, code.binary("lt", 1, code.least(chunks, threads))), bool_)
        with code.branch(shared):
            for word, value in ((PHASE, phase), (BASES, bases), (FLUSHES, flushes), (DONE, 0)):
                code.write(pool, word, value)
            with code.loop(0, threads) as thread:
                first, last = ((chunks * lane + threads - 1) // threads for lane in (thread, thread + 1))
                code.write(pool, thread * LINE + FIRST_LANE, first * (1 << 32) + last)
            code.run("@take_chunks", pool, 0)
            spins = code.variable(code.index(0))
            with code.repeat(lambda: code.binary("lt", code.read(pool, DONE), chunks)):
                code.pause(spins.get())
                spins.set(spins.get() + 1)
        with code.loop(0, code.op("select", (shared, code.index(0), chunks), int64)) as chunk:
            code.run("@run_chunk", pool, phase, bases, chunk, 0)
        cursor.set(phase + code.read(phase) * 8)
    with code.branch(owner):
        code.write(pool, OWNED, 0)


def render_driver(target: Target) -> str:
    """One module with `drive(segment, bases)` and `work(pool, thread, patience)`."""
    declarations: set[str] = set()
    functions = []
    routines: list[Callable[..., None]] = [_run_launch, _run_chunk, _take_chunks, _work, _run_phases, _drive]
    for routine in routines:
        code = _Routine(target)
        args = [Value(code, f"%arg{position}", int64) for position in range(routine.__code__.co_argcount - 1)]
        routine(code, *args)
        declarations |= code.declarations
        code.declarations = set()
        functions.append(code.function(f"@{routine.__name__[1:]}({', '.join(map(typed, args))})"))
    return "\n".join([*sorted(declarations), *functions])
