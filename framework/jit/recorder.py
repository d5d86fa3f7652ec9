"""The tape of a compiled call. It runs what it holds when a value is read, and when the call ends."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from framework.devices import Blob, Layout, Storage
from framework.devices.interrupts import Interrupts, is_clean_stop
from framework.dtypes import uint8
from framework.graph.lower import CheckFailedError
from framework.graph.tape import Tape
from framework.jit.late_errors import NeverComputed, forget_gradients, may_be_caught
from framework.jit.programs import Programs, Run
from framework.jit.unfused import run_unfused
from framework.math.dispatch import Call, local, modes, snapshot
from framework.math.source_lines import Line, users_line

MOST_ENTRIES = 20_000  # a longer tape is run in pieces, which bounds the time to compile each
_READ = "a value was read"
MOST_UNFUSED = 32  # pieces in a row, after which the rest of the call is not recorded
MOST_RUNS = 256  # that are remembered of one call
MOST_COPIED_BYTES = 1 << 20  # of shared memory, rather than split the step


class Journal:
    """What a trial needs to know of a call, beside its program."""

    def __init__(self) -> None:
        self.events: list[str] = []  # what only Python can do again
        self.constants: set[Storage] = set()  # made from host data
        self.copies: dict[Storage, Blob] = {}  # of memory that NumPy shares
        self.tape = Tape()
        self.alive: dict[int, Storage] = {}
        self.grads: list[tuple[Any, Any]] = []  # tensors and their old gradients, until the first check
        self.outlasting: list[Any] = []  # the old gradients that were still in place then

    def note_check(self) -> None:
        self.outlasting += [old for owner, old in self.grads if owner._grad is old]
        self.grads = []


class Recorder(Tape):
    """Another thread that reads a pending tensor runs the tape itself, hence the lock."""

    def __init__(self, programs: Programs) -> None:
        super().__init__()
        self.programs = programs
        self.lock = threading.RLock()
        self.ctx: Any = None
        self.check_lines: dict[int, Line] = {}  # by entry
        self.rebound: list[tuple[Any, Blob]] = []  # tensors, and what they get back if the step fails
        self.runs: list[Run] = []
        self.journal: Journal | None = None
        self._unfused = 0
        self._has_returned = False
        self._interrupts = Interrupts(self._is_busy)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = local.state
        with self._interrupts:
            try:
                state.tape = self
                return function(*args, **kwargs)
            except KeyboardInterrupt:
                self._interrupts.stopped = True
                raise
            finally:
                state.tape = None
                self._finish()

    def _finish(self) -> None:
        """What Ctrl-C has stopped stays pending, since the step may have put its results in the place of weights."""
        try:
            if not self._interrupts.stopped:
                self.flush(None)
                self.programs.review(self.runs)
        finally:
            self._has_returned = True
            for blob in self.found:  # so that it runs before any of its inputs can change
                blob.storage.tape = blob.storage.tape or self

    def _is_busy(self, frame: FrameType | None) -> bool:
        """Whether state is about to be written, or the framework is in the middle of something other than a build."""
        while frame is not None and frame.f_code is not Recorder.call.__code__:
            if frame.f_code is Programs.build.__code__:
                return not self._interrupts.stop()
            if frame.f_code in (Recorder.append.__code__, Recorder.flush.__code__):
                return True
            frame = frame.f_back
        is_updating = any(slot < 0 for slot in self.written) or not self._interrupts.may_stop
        return is_updating or (local.state.tape is not self and bool(self.entries))

    def notice(self, event: str, constant: Blob | None = None) -> None:
        if self.journal is not None and constant is not None:
            self.journal.constants.add(constant.storage)
        elif self.journal is not None:
            self.journal.events.append(f"{event} at {users_line()}")

    def before_check(self, index: Blob, check: Callable[[], None]) -> None:
        if self.journal is not None:
            self.journal.note_check()
        if index.storage.tape is not None or index.layout.ctx.device.type != "cpu":
            if not may_be_caught(Recorder.call.__code__):
                self.check_lines[len(self.entries)] = users_line()
                return
            self.notice("checked an index inside a try")
            self.flush("an index was checked inside a try")
        with modes(tape=None):
            check()

    def before_rebinding(self, tensor: Any) -> None:
        if tensor.blob.storage.block is not None:
            self.rebound.append((tensor, tensor.blob))

    def append(self, call: Call, operands: Sequence[Any]) -> list[Blob]:  # type: ignore[override]
        shared = False
        for operand in operands:
            if type(operand) is Blob and (storage := operand.storage).tape is not self:
                if storage.shared:
                    shared = True
                if storage.tape is not None:
                    storage.settle()  # before taking the lock, since the other thread may do the same
        with self.lock:
            if call.ctx is not self.ctx or len(self.entries) >= MOST_ENTRIES:
                self.flush("the device changed" if call.ctx is not self.ctx else "the step is very long")
                self.ctx = call.ctx
            return self._append_shared(call, list(operands)) if shared else Tape.append(self, call, operands)

    def _append_shared(self, call: Call, operands: list[Any]) -> list[Blob]:
        """Some operand can be reached through NumPy at any moment."""
        blobs = {position: operand for position, operand in enumerate(operands) if type(operand) is Blob}
        shared = {position: blob for position, blob in blobs.items() if blob.storage.shared}
        if any(position in shared for position in call.writes):
            self.notice("wrote to memory that NumPy shares")
            self.flush("memory that NumPy shares was written")
            return call.run(operands)
        # Picking a batch from a whole data set is cheaper than copying the data set.
        spanned = sum((blob.layout.reach[1] - blob.layout.reach[0]) * blob.layout.itemsize for blob in shared.values())
        picks = call.function.name in ("Gather", "Take") or spanned > 4 * sum(
            blob.layout.nbytes for blob in shared.values()
        )
        picks &= not any(blob.storage.tape is self for blob in blobs.values()) or spanned > MOST_COPIED_BYTES
        if picks and not call.writes and spanned > sum(layout.nbytes for layout in call.outputs):
            self.notice("picked from memory that NumPy shares")
            return call.run(operands)
        with modes(tape=None):
            for position, blob in shared.items():
                operands[position] = snapshot(blob)
                if self.journal is not None:
                    self.journal.copies[operands[position].storage] = blob
        return super().append(call, operands)

    def flush(self, reason: str | None = _READ) -> None:
        """Run what is pending. `reason` is None at the end of the call."""
        if not self._has_returned:
            return self._flush(reason)
        self._interrupts = Interrupts(self._is_busy)  # what one Ctrl-C has left pending may meet another
        with self._interrupts:
            self._flush(reason)

    def _flush(self, reason: str | None) -> None:
        with self.lock:
            if not self.entries:
                return
            tape, lines = Tape(), self.check_lines
            self._swap(tape)
            self.check_lines, self._interrupts.stopped = {}, False
            alive = tape.alive()
            owed, failure = alive.copy(), None
            try:
                self._run(tape, alive, owed, lines, reason and f"{reason} at {users_line()}")
            except BaseException as error:
                if is_clean_stop(error):
                    self._swap(tape)
                    self.check_lines, alive = lines, {}
                else:
                    failure = NeverComputed(error)
                raise
            finally:  # only now, so that another thread which reads one of them waits for the lock
                for slot, storage in alive.items():
                    storage.tape = failure if slot in owed else None
                for blob in tape.found:
                    if blob.storage.tape is self:
                        blob.storage.tape = None
                if failure is not None:
                    forget_gradients(failure)
                    for tensor, blob in reversed(self.rebound):
                        tensor.blob = blob if tensor.blob.storage.tape is failure else tensor.blob
                if not self.entries:
                    self.rebound = []
        if self._unfused >= MOST_UNFUSED and reason is _READ and local.state.tape is self:
            local.state.tape = None
        # A step that is cut anywhere but at a read may be in the middle of its update.
        self._interrupts.may_stop = reason is _READ or (self._interrupts.may_stop and min(tape.written, default=0) >= 0)
        if reason is not None and self._interrupts.may_stop:
            self._interrupts.deliver()

    def _swap(self, tape: Tape) -> None:
        for name, theirs in list(vars(tape).items()):
            setattr(tape, name, getattr(self, name))
            setattr(self, name, theirs)

    def _run(
        self, tape: Tape, alive: dict[int, Storage], owed: dict[int, Storage], lines: dict[int, Line], why: str | None
    ) -> None:
        """If it fails, `owed` is left with those of the `alive` storages that were not computed."""
        if self.journal is not None:
            self.journal.tape, self.journal.alive = tape, alive
        run = self.programs.find(self.ctx, tape, tuple(alive), why)
        self._unfused = 0 if run.program else self._unfused + 1
        if len(self.runs) < MOST_RUNS:
            self.runs.append(run)
        try:
            if run.program is None:
                return run_unfused(tape, owed, len(tape.entries))
            whole = Layout(self.ctx, uint8, ())  # a program needs only to know where a storage starts
            outputs = [Blob(x if x.block is not None else self.ctx.provide(x), whole) for x in alive.values()]
            return run.program.run(tape.found + outputs, tape.numbers)
        except struct.error:
            raise OverflowError("the compiled step uses a Python integer that does not fit in 64 bits") from None
        except CheckFailedError as failure:
            if not failure.state_changed:  # as in eager code, what came before the check takes effect
                run_unfused(tape, owed, failure.entry)
            error, line = failure.error, lines.get(failure.entry)
        if line is not None:
            line.throw(error)
        raise error
