"""From a tape to statements. Composites are opened, views become accesses, and writes make new versions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from framework.devices.blob import Blob, Layout
from framework.devices.context import Context
from framework.devices.launch import FIRST_BLOB, NUMBERS
from framework.dtypes import DType
from framework.graph.builder import NUMBER_FORMATS, GraphBuilder, Ref
from framework.graph.statements import Access, Buffer, Loop, Node, carry_view
from framework.graph.tape import Call, Tape, places


@dataclass(eq=False)
class Slot:
    """A storage. Its latest write, of `value` to the window `layout` at `offset`, is held back for as long as every
    read can be served from it, so that most storages never need `memory` at all."""

    dtype: DType
    size: int
    memory: Buffer | None = None
    value: Ref | None = None
    layout: Layout | None = None
    offset: int = 0


Place = tuple[Slot, int]  # with an offset


def holding(value: Ref, layout: Layout) -> Slot:
    assert layout.is_dense, "memory for the slot would be smaller than what its strides reach"
    return Slot(layout.dtype, layout.numel, None, value, layout)


class CheckFailedError(Exception):
    """Carries the error of a check out of a running program, with the tape entry that asked for the check."""

    def __init__(self, error: Exception, entry: int, state_changed: bool) -> None:
        self.error, self.entry, self.state_changed = error, entry, state_changed


class Lowering(GraphBuilder):
    """The caller's storages are not written until the end, when every check has passed, unless a read of a partly
    written one forces it. A program's Blobs are the tape's `found`, then the slots in `kept`."""

    def __init__(self, ctx: Context, tape: Tape, kept: Sequence[int]) -> None:
        super().__init__(ctx)
        self.number_format = ""
        self._numbers = 0
        self._checks: list[tuple[Ref, Callable[[Blob], None], int]] = []
        self._state_changed = False
        self._outer: list[Node] | None = None  # inside a loop: the nodes before it
        self._invariants: set[Buffer] = set()
        found = []
        for position, blob in enumerate(tape.found):
            written = ~position in tape.written
            memory = Buffer(blob.layout.dtype, blob.layout.numel, (FIRST_BLOB + position, 0), written, written)
            found.append(Slot(memory.dtype, memory.size, memory))
        made = self._run(tape, [(slot, 0) for slot in found], self._next_number, top=True)
        self.names = ("Copy",)
        for position, slot in enumerate(kept, FIRST_BLOB + len(found)):
            self._hand_over(made[slot], (position, 0))
        self._run_checks()
        for state in found:
            self._spill(state)

    def _next_number(self, dtype: DType) -> Ref:
        self.number_format += NUMBER_FORMATS[dtype.name]
        self._numbers += 1
        return Ref(Buffer(dtype, 1, (NUMBERS, 8 * self._numbers - 8)), 0, (), ())

    def _run(
        self, tape: Tape, found: Sequence[Place | None], number: Callable[[DType], Ref], top: bool = False
    ) -> list[Slot]:
        made: list[Slot] = []
        for position, entry in enumerate(tape.entries):
            operands: list[Place | None] = []
            for slot, offset, layout in places(entry):
                if slot is None:
                    operands.append(None if layout is None else (holding(number(layout.dtype), layout), 0))
                else:
                    source, start = (made[slot], 0) if slot >= 0 else found[~slot]  # type: ignore[misc]
                    operands.append((source, start + offset))
            if top:
                self.origin, self.names = position, (entry[0].function.name,)
            made += self._call(entry[0], operands)
        return made

    def _call(self, call: Call, operands: Sequence[Place | None]) -> list[Slot]:
        if call.body is not None:
            return self._open(call, call.body, operands)
        refs: list[Ref | None] = []
        for position, (place, layout) in enumerate(zip(operands, call.inputs, strict=True)):
            if place is None or layout is None or (call.replaces and position == 0):
                refs.append(None)
            elif position in call.writes:
                refs.append(self._writable(place[0], layout, place[1]))
            else:
                refs.append(self._read(place[0], layout, place[1]))
        results = call.function.lower(self, call, *refs)
        if call.replaces:
            self._write(*operands[0], call.inputs[0], results)  # type: ignore[misc, arg-type, call-arg]
            return []
        results = [results] if isinstance(results, Ref) or len(call.outputs) == 1 and results is None else results or []
        return [
            Slot(layout.dtype, layout.numel, None, ref, layout)
            for ref, layout in zip(results, call.outputs, strict=True)
        ]

    def _open(self, call: Call, body: Tape, operands: Sequence[Place | None]) -> list[Slot]:
        constants = iter(body.numbers)
        made = self._run(body, operands, lambda dtype: self.constant(next(constants), dtype))
        results, adopted = [], set()
        for (slot, offset, layout), output in zip(call.sources, call.outputs, strict=True):
            source, start = (made[slot], 0) if slot >= 0 else operands[~slot]  # type: ignore[misc]
            if slot >= 0 and slot not in adopted and layout is output and source.size == layout.numel:
                adopted.add(slot)
                results.append(source)
            else:
                results.append(holding(self.convert(self._read(source, layout, start + offset), layout.dtype), output))
        return results

    # ---- storages ----

    def _read(self, slot: Slot, layout: Layout, offset: int) -> Ref:
        if layout.numel == 0:
            return self.new(layout.dtype, layout.shape)
        if slot.value is not None and slot.layout is not None:
            if layout is slot.layout and offset == slot.offset:
                return slot.value
            wanted, window = Access(None, offset, layout.strides), Access(None, slot.offset, slot.layout.strides)
            found = carry_view(layout.shape, wanted, slot.layout.shape, window, slot.value.access)
            if found is None and slot.memory is None and slot.layout.numel == slot.size:
                # The view joins axes that lie apart in the compiler's layout, so go back to Python's.
                slot.value = self.copy(
                    slot.value, self.new(slot.dtype, slot.layout.shape)._replace(strides=slot.layout.strides)
                )
                found = wanted
            if found is not None:
                return Ref(slot.value.buffer, found.offset, found.strides, layout.shape)
        return Ref(self._spill(slot), offset, layout.strides, layout.shape)

    def _write(self, slot: Slot, offset: int, layout: Layout, value: Ref) -> None:
        if layout.numel == 0:
            return
        if slot.layout is not layout or slot.offset != offset:
            whole = layout.numel == slot.size and layout.is_dense and not (slot.memory and slot.memory.home)
            if not whole:
                self._spill(slot)
        slot.value, slot.layout, slot.offset = value, layout, offset

    def _writable(self, slot: Slot, layout: Layout, offset: int) -> Ref:
        memory = self._spill(slot)
        self._before_writing(memory)
        return Ref(memory, offset, layout.strides, layout.shape)

    def _spill(self, slot: Slot) -> Buffer:
        """Bring a storage's memory up to date."""
        if slot.memory is None:
            slot.memory = Buffer(slot.dtype, slot.size, mutable=True)
        if slot.value is not None and slot.layout is not None:
            self._before_writing(slot.memory)
            names, self.names = self.names, ()
            self.copy(slot.value, Ref(slot.memory, slot.offset, slot.layout.strides, slot.layout.shape))
            slot.value, self.names = None, names
        return slot.memory

    def _before_writing(self, memory: Buffer) -> None:
        if memory.state:
            self._run_checks()
            self._state_changed = True
        self.remembered.pop(memory, None)

    def _hand_over(self, slot: Slot, home: tuple[int, int]) -> None:
        """Let a storage that Python can reach end up in its own memory, with the strides that Python expects."""
        value, layout = slot.value, slot.layout
        if slot.memory is None and value is not None and layout is not None:
            laid_out = value._replace(offset=0, strides=layout.strides).broadcast(layout.shape) == value.broadcast(
                layout.shape
            )
            if laid_out and value.buffer.size == slot.size and not value.buffer.visible:
                value.buffer.home = home
                return
        self._spill(slot).home = home

    # ---- checks ----

    def check(self, summary: Ref, judge: Callable[[Blob], None]) -> None:
        """Have `judge` see `summary`, one int64, and raise unless that is PASSED. No more state is written if so."""
        self._checks.append((self.arrange(summary), judge, self.origin))

    def effect(self, function: Callable[..., None], inputs: Sequence[Ref], outputs: Sequence[Ref]) -> None:
        """A host step that others see. Like a write of state it follows the checks so far, and is never done again."""
        self._run_checks()
        self._state_changed = True
        self.host(function, inputs, outputs, has_effect=True)

    def _run_checks(self) -> None:
        checks, self._checks, state_changed = self._checks, [], self._state_changed

        def judge_all(*summaries: Blob) -> None:
            for summary, (_, judge, entry) in zip(summaries, checks, strict=True):
                try:
                    judge(summary)
                except Exception as error:
                    raise CheckFailedError(error, entry, state_changed) from None

        if checks:
            names, self.names = self.names, ("Check",)
            self.host(judge_all, [summary for summary, _, _ in checks], [], guards=True)
            self.names = names

    # ---- loops ----

    def is_invariant(self, source: Ref) -> bool:
        return self._outer is not None and source.buffer in self._invariants

    def invariant(self, make: Callable[[], Ref], source: Ref) -> Ref:
        """`make()`, which reads only `source`. In a loop that does not change `source`, it is done once, beforehand."""
        if self._outer is None or not self.is_invariant(source):
            return make()
        body, self.nodes = self.nodes, self._outer
        result = make()
        self.nodes = body
        return result

    def loop(
        self, step: Call, turns: int, inputs: Sequence[tuple[Ref | None, int]], outputs: Sequence[tuple[Ref, int]]
    ) -> None:
        """Call `step` `turns` times. Each operand and result is a Ref for the first turn, and how far it then moves."""

        def moving(ref: Ref, distance: int) -> Ref:
            return (
                ref._replace(buffer=Buffer(ref.dtype, ref.span, parent=ref.buffer, step=distance, start=ref.offset))
                if distance
                else ref
            )

        outer, remembered, self.nodes, self.remembered = self.nodes, self.remembered, [], {}
        self._outer, self._invariants = outer, {ref.buffer for ref, distance in inputs if ref and not distance}
        operands = [
            None if ref is None or layout is None else (holding(moving(ref, distance), layout), 0)
            for (ref, distance), layout in zip(inputs, step.inputs, strict=True)
        ]
        for slot, layout, (ref, distance) in zip(self._call(step, operands), step.outputs, outputs, strict=True):
            self.copy(self._read(slot, layout, 0), moving(ref, distance))
        body, self.nodes, self._outer, self.remembered = self.nodes, outer, None, remembered
        local = {buffer for node in body for buffer in node.writes}
        reads = [buffer.parent or buffer for node in body for buffer in node.reads if buffer not in local]
        self.nodes.append(Loop(turns, body, list(dict.fromkeys(reads)), [ref.buffer for ref, _ in outputs]))
