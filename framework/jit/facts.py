"""A guard as it is written: lines of Python that test whether objects are still as they were."""

from __future__ import annotations

from typing import Any, NamedTuple

from framework.jit.purity import UnsafeError, same

MOST_FACTS = 100_000


class Place(NamedTuple):
    """Where a value is kept: as `source` in generated code, and as `path` for people."""

    source: str
    path: str
    holder: Any = None
    key: Any = None
    is_attribute: bool = False

    @property
    def is_grad(self) -> bool:
        return self.is_attribute and self.key == "_grad"

    def get(self) -> Any:
        return getattr(self.holder, self.key) if self.is_attribute else self.holder[self.key]

    def put(self, value: Any) -> None:
        if self.is_attribute:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value


class Fact(NamedTuple):
    line: str
    path: str
    constants: int  # how many there are up to this line


class Facts:
    """`facts` are lines of Python over `args`, `kwargs` and `constants`, which return their number if they fail."""

    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self.constants: list[Any] = []
        self.names: dict[int, str] = {}  # of the objects met, by id
        self._met: list[Any] = []  # keeps the ids in `names` apart

    def difference(self, other: Facts) -> str | None:
        """The path of the first thing that differs."""
        start = 0
        for ours, theirs in zip(self.facts, other.facts, strict=False):
            span, start = slice(start, ours.constants), ours.constants
            if ours.line != theirs.line or not all(map(same, self.constants[span], other.constants[span])):
                return ours.path
        swapped = any(ours is not theirs for ours, theirs in zip(self._met, other._met, strict=False))
        return "which tensors its state or arguments hold" if swapped or len(self.facts) != len(other.facts) else None

    def constant(self, value: Any) -> str:
        """Its name in generated code."""
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _write(self, line: str, path: str) -> None:
        if len(self.facts) >= MOST_FACTS:
            raise UnsafeError("it reaches too many objects")
        self.facts.append(Fact(line, path, len(self.constants)))

    def _require(self, condition: str, path: str) -> None:
        self._write(f"if not ({condition}): return {len(self.facts)}", path)

    def _bind(self, source: str, path: str) -> str:
        name = f"v{len(self.facts)}"
        self._write(f"{name} = {source}", path)
        return name

    def _name(self, value: Any, name: str) -> str:
        self.names[id(value)] = name
        self._met.append(value)
        return name

    def _pin(self, value: Any, place: Place) -> str:
        name = self.constant(value)
        self._require(f"{place.source} is {name}", place.path)
        return name
