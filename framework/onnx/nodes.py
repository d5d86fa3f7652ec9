"""A loaded graph as plain data. Values are known by name, and an empty name stands for an absent one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Node:
    """A call of the registry's operator `op`, as defined in version `opset` of its domain."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    @property
    def reads_only_shape(self) -> bool:
        return self.op in ("Shape", "Size")

    @property
    def is_repeatable(self) -> bool:
        """Whether the same inputs always give the same outputs."""
        is_random = self.op.startswith(("Random", "Bernoulli", "Dropout", "Multinomial"))
        return bool(self.inputs) and not is_random and not self.subgraphs and "." not in self.op


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]

    def graphs(self) -> Iterator[Graph]:
        """This graph and all inside it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs.values():
                yield from subgraph.graphs()

    def all_nodes(self) -> Iterator[Node]:
        """The nodes of this graph and of all inside it, each after those that it depends on."""
        for node in self.nodes:
            for subgraph in node.subgraphs.values():
                yield from subgraph.all_nodes()
            yield node
