"""The nodes that autograd's history is made of, and how tensors are tied to them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from framework import math as M
from framework.math.operand import Operand, detach

RETAIN = "retain_grad"  # the key of the hook that fills the .grad of a computed tensor

next_sequence = itertools.count().__next__


class Node:
    """A `grad_fn`. Each edge leads to an operand's node and output number, or to a leaf and 0, or is None."""

    name = "Node"
    sequence = 0  # grows with every node, so that a node always comes after those that it depends on
    outputs = 1
    edges: Sequence[tuple[Any, int] | None] = ()
    needs: tuple[bool, ...] = ()
    hooks: dict[int, dict[Any, Any]] | None = None  # by output
    compiler: Any = None  # of the compiled call that returned its output: it runs the rest of a backward pass

    def backward(self, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
        """The operands' gradients, from the outputs'. Either may be None."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of what `backward` needed."""

    def __repr__(self) -> str:
        return f"<{self.name}>"


def history_of(x: Operand) -> Any:
    """The node that computed `x`. That of a view is made anew if its base has been written since."""
    base = x._base
    if base is not None and base._node is not x._base_node and base.blob.storage is x.blob.storage:
        x._base_node = base._node
        fresh = M.writes.view_again(base, x.blob)
        old = x._node, x._index
        x._node, x._index, x._requires_grad = fresh._node, 0, fresh._requires_grad
        carry_retained(x, *old)
    return x._node


def needs_grad(x: Operand) -> bool:
    if x._base is not None:
        history_of(x)
    return x._requires_grad


def edge_of(x: Any) -> tuple[Any, int] | None:
    if not isinstance(x, Operand) or not needs_grad(x):
        return None
    return (x, 0) if x._node is None else (x._node, x._index)


def attach(node: Node, operands: Sequence[Any], outputs: Sequence[Operand]) -> None:
    """Make `node` the history of `outputs`."""
    node.edges = [edge_of(operand) for operand in operands]
    node.needs = tuple([edge is not None for edge in node.edges])
    node.sequence, node.outputs = next_sequence(), len(outputs)
    for index, output in enumerate(outputs):
        output._node, output._index, output._requires_grad = node, index, True


def hooks_of(x: Operand) -> dict[Any, Any]:
    node: Node | None = history_of(x)
    if node is None:
        x._hooks = {} if x._hooks is None else x._hooks
        return x._hooks  # type: ignore[no-any-return]
    node.hooks = {} if node.hooks is None else node.hooks
    return node.hooks.setdefault(x._index, {})


def carry_retained(x: Operand, node: Node | None, index: int) -> None:
    """`retain_grad` follows a tensor from this output of its old node to its new history. Other hooks stay behind."""
    if node is not None and node.hooks and RETAIN in node.hooks.get(index, ()) and x._node is not None:
        hooks_of(x)[RETAIN] = node.hooks[index].pop(RETAIN)


def overwritten_error(node: Node, x: Operand) -> RuntimeError:
    return RuntimeError(
        f"{node.name} needs a tensor of shape {tuple(x.shape)} that has been modified by an inplace operation since; "
        "use the out-of-place form of that operation, or clone() the tensor first"
    )


class Saved:
    """A tensor that `node` keeps for its backward pass. Its own outputs are kept without history, to make no cycle."""

    def __init__(self, x: Operand, node: Node) -> None:
        self.index = x._index if x._node is node else None
        self.tensor, self.version = x if self.index is None else detach(x), x.blob.storage.version
        self.storage = x.blob.storage

    def unpack(self, node: Node) -> Any:
        if self.storage.version != self.version:
            raise overwritten_error(node, self.tensor)
        if self.index is None:
            return self.tensor
        output = detach(self.tensor)
        output._node, output._index, output._requires_grad = node, self.index, True
        return output
