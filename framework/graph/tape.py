"""A tape is a list of calls on numbered storages: the compiler's input, and the key under which programs are kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol
from weakref import ref

from framework.devices.blob import Blob, Layout, Storage


class Record(Protocol):
    """What the compiler knows of a math function."""

    name: str

    def lower(self, graph: Any, call: Call, *operands: Any) -> Any:
        """Add the statements of a primitive to `graph`, and return a Ref for each output, or the value to assign."""


class Call:
    """A function with its attributes and the layouts of its operands: everything but the memory.

    `outputs` are the layouts of the storages that it makes. A composite has a `body`, whose inputs are the operands;
    `sources` says where in the body each output is found. `writes` lists the operands that the call changes. A
    primitive that `replaces` its first operand does not read it.
    """

    def __init__(self, function: Record, attributes: tuple[Any, ...], inputs: Sequence[Layout | None]) -> None:
        self.function, self.attributes, self.inputs = function, attributes, tuple(inputs)
        self.outputs: tuple[Layout, ...] = ()
        self.writes: tuple[int, ...] = ()
        self.replaces = False
        self.body: Tape | None = None
        self.sources: list[tuple[int, int, Layout]] = []  # slot, offset, layout


class Tape:
    """An entry is a call followed by a slot and an offset for each operand.

    Storages that the tape makes have the slots 0, 1, 2, ... and are held weakly, so that `alive` can tell which of
    them Python can still reach. Those that it finds have the slots -1, -2, ...; their offsets count from where the
    tape first met them, so that the batches of one big array are all alike. A Python number has no slot, and goes to
    `numbers`.
    """

    def __init__(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.made: list[ref[Storage]] = []
        self.found: list[Blob] = []
        self.numbers: list[float] = []
        self.written: set[int] = set()
        self._slots: dict[Storage, int] = {}

    def locate(self, blob: Blob) -> tuple[int, int]:
        """The slot and offset of a Blob."""
        storage = blob.storage
        if storage.tape is self and storage.slot >= 0:
            return storage.slot, blob.offset
        slot = self._slots.get(storage)
        if slot is None:
            self.found.append(blob)
            slot = self._slots[storage] = -len(self.found)
        return slot, blob.offset - self.found[~slot].offset

    def append(self, call: Call, operands: Sequence[Any]) -> list[Blob]:
        """Note a call on Blobs, numbers and Nones. The results have no memory yet."""
        entry: list[Any] = [call]
        for operand in operands:
            if type(operand) is not Blob:
                entry += None, 0
                if operand is not None:
                    self.numbers.append(operand)
            elif (storage := operand.storage).tape is self and storage.slot >= 0:  # most are, so spare them a call
                entry += storage.slot, operand.offset
            else:
                entry += self.locate(operand)
        self.entries.append(tuple(entry))
        for position in call.writes:
            storage = operands[position].storage
            storage.tape, storage.slot = self, entry[1 + 2 * position]
            self.written.add(storage.slot)
        results = []
        for layout in call.outputs:
            storage = Storage(layout.nbytes, self, len(self.made))
            self.made.append(ref(storage))
            results.append(Blob(storage, layout))
        return results

    def alive(self) -> dict[int, Storage]:
        return {slot: storage for slot, weak in enumerate(self.made) if (storage := weak()) is not None}

    def notice(self, event: str, constant: Blob | None = None) -> None:
        """Hear of something that happened beside the calls. It may be only the making of a `constant`."""
        raise RuntimeError(f"the body of a composite {event}; it may only call math functions on its operands")

    def before_check(self, index: Blob, check: Callable[[], None]) -> None:
        """Hear that a check of `index` comes next."""

    def before_rebinding(self, tensor: Any) -> None:
        """Hear that a tensor is about to give up its Blob for another."""


def places(entry: tuple[Any, ...]) -> Iterator[tuple[int | None, int, Layout | None]]:
    """The slot, offset and layout of each operand of an entry."""
    return zip(entry[1::2], entry[2::2], entry[0].inputs, strict=True)
