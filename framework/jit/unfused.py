"""Runs a tape call by call, on the eager kernels."""

from __future__ import annotations

from typing import Any

from framework.devices import Blob, Storage
from framework.graph.lower import CheckFailedError
from framework.graph.tape import Tape, places


def run_unfused(tape: Tape, owed: dict[int, Storage], count: int) -> None:
    """Run the first `count` entries. Results in `owed` get their memory and leave it; the rest are soon freed."""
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
            made[slot] = output.storage.move_to(owed.pop(slot)) if slot in owed else output.storage
        next_slot += len(outputs)
        for slot in (*entry[1::2], *range(next_slot - len(outputs), next_slot)):
            if last_use.get(slot, position) <= position:
                made.pop(slot, None)
