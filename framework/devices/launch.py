"""What the compiler hands to a device: launches of algorithms, on pointers that are known by slot."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from framework.devices.blob import Blob, Layout, Storage
from framework.kernels.algorithm import Algorithm

# Slots. A run's own Blobs follow from FIRST_BLOB on. Numbers and constants take 8 bytes each, whatever their type.
NUMBERS, CONSTANTS, ARENA, FIRST_BLOB = range(4)

PASSED = -(2**63)  # the summary of a check that found nothing


class Pointer(NamedTuple):
    """`offset` bytes past the start of a slot. In a sliced phase it also moves with the slice, or with the thread."""

    slot: int
    offset: int
    per_slice: int = 0
    per_thread: int = 0


class Launch(NamedTuple):
    algorithm: Algorithm
    pointers: tuple[Pointer, ...]


class Phase(NamedTuple):
    """Launches in order. With `slices`, all of them run once for each slice, and the slices are independent."""

    launches: list[Launch]
    slices: int = 0


class HostStep(NamedTuple):
    """Python between launches. `function` gets a Blob for each window.

    One that `guards` has summaries of checks for windows: it does nothing if all are PASSED, and raises otherwise.
    One that `has_effect` is seen outside this process, so a run on scratch memory must leave it out.
    """

    name: str
    function: Callable[..., None]
    windows: list[tuple[Pointer, Layout]]
    guards: bool = False
    has_effect: bool = False

    def blobs(self, arena: Storage | None, given: Sequence[Blob]) -> list[Blob]:
        """The windows, in a run on this arena and these Blobs."""
        found = []
        for (slot, offset, _, _), layout in self.windows:
            storage, start = (
                (arena, 0) if slot == ARENA else (given[slot - FIRST_BLOB].storage, given[slot - FIRST_BLOB].offset)
            )
            assert storage is not None
            found.append(Blob(storage, layout, start + offset // layout.itemsize))
        return found


@dataclass
class Plan:
    """A whole program, for any device."""

    steps: list[Phase | HostStep] = field(default_factory=list)
    blobs: int = 0
    number_format: str = ""  # for `struct`
    constants: bytes = b""
    arena_bytes: int = 0
    thread_bytes: int = 0  # of arena that each thread needs for itself, after `arena_bytes`
    first_write: int = 0  # the first step that changes state; from there on nothing may interrupt the program

    @property
    def writes_state(self) -> bool:
        return self.first_write < len(self.steps)


class Timing(NamedTuple):
    """What one launch, or one host step, took."""

    name: str
    seconds: float
    algorithm: Algorithm | None
    repeats: int


class Executable(ABC):
    """A plan whose kernels are built."""

    @abstractmethod
    def run(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> None: ...

    @abstractmethod
    def measure(self, blobs: Sequence[Blob], numbers: Sequence[float]) -> list[Timing]:
        """Run, and time each launch."""
