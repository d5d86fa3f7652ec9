"""The programs of one compiled function, and when it pays to build another."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from framework.devices import Blob, Context, Layout, Storage
from framework.dtypes import uint8
from framework.graph.lower import CheckFailedError
from framework.graph.program import Program
from framework.graph.tape import Tape, places

MOST_PROGRAMS = 64
FREE_BUILDS = 8  # programs that are built on first sight
MOST_SIGHTINGS = 4096


@dataclass
class Run:
    """One piece of the latest call. It has no program if it ran unfused."""

    program: Program | None
    calls: int
    reason: str | None  # why it ended before the call did


class Programs:
    """Once the free builds are spent, a tape must keep coming back before it gets one, and more so after each."""

    def __init__(self) -> None:
        self.known: OrderedDict[Any, Program] = OrderedDict()
        self.sightings: dict[int, int] = {}
        self.builds = 0
        self.runs: list[Run] = []

    def find(self, ctx: Context, tape: Tape, kept: tuple[int, ...]) -> Program | None:
        key = tuple(tape.entries), kept
        program = self.known.get(key)
        if program is not None:
            self.known.move_to_end(key)
            return program
        if self.builds >= FREE_BUILDS:
            if len(self.sightings) >= MOST_SIGHTINGS:
                self.sightings.clear()
            seen = self.sightings[hash(key)] = self.sightings.get(hash(key), 0) + 1
            if seen < 4 * (self.builds - FREE_BUILDS + 1):
                return None
            del self.sightings[hash(key)]
        self.builds += 1
        program = self.known[key] = Program(ctx, tape, kept, fixed=True)
        if len(self.known) > MOST_PROGRAMS:
            self.known.popitem(last=False)
        return program

    def run(self, ctx: Context, tape: Tape, alive: dict[int, Storage], reason: str | None) -> None:
        program = self.find(ctx, tape, tuple(alive))
        self.runs.append(Run(program, len(tape.entries), reason))
        if program is None:
            self.run_unfused(tape, alive, len(tape.entries))
        else:
            whole = Layout(ctx, uint8, ())  # a program needs only to know where a storage starts
            program.run(tape.found + [Blob(ctx.provide(storage), whole) for storage in alive.values()], tape.numbers)

    def run_unfused(self, tape: Tape, alive: dict[int, Storage], count: int) -> None:
        """Run the first `count` entries one by one, on the eager kernels."""
        last_use = {slot: position for position, entry in enumerate(tape.entries) for slot in entry[1::2]}
        made: dict[int, Storage] = {}
        numbers, next_slot = iter(tape.numbers), 0
        for position, entry in enumerate(tape.entries[:count]):
            values: list[Any] = []
            for slot, offset, layout in places(entry):
                if slot is None or layout is None:
                    values.append(layout and next(numbers))
                elif slot >= 0:
                    values.append(Blob(made[slot], layout, offset))
                else:
                    values.append(Blob(tape.found[~slot].storage, layout, tape.found[~slot].offset + offset))
            try:
                outputs = entry[0].run(values)
            except Exception as error:
                if entry[0].function.name == "CheckRange":
                    raise CheckFailedError(error, position, state_changed=True) from None
                raise
            for slot, output in enumerate(outputs, next_slot):
                made[slot] = output.storage.move_to(alive[slot]) if slot in alive else output.storage
            next_slot += len(outputs)
            for slot in (*entry[1::2], *range(next_slot - len(outputs), next_slot)):
                if last_use.get(slot, position) <= position:
                    made.pop(slot, None)
