"""The backward pass. Nodes are visited from the newest to the oldest, so each has its whole gradient in its turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import Any
from weakref import WeakKeyDictionary

from framework import math as M
from framework.autograd.origins import tracked_backward
from framework.devices import Storage
from framework.math.dispatch import Call, local, modes
from framework.math.history import Node, edge_of
from framework.math.operand import Operand
from framework.math.records import CallNode, Composite
from framework.math.writes import strided_copy

Edge = tuple[Any, int]

# While a key lives, each `backward` ends by calling its function with it and the ids of the tensors that were reached.
after_backward: WeakKeyDictionary[Any, Callable[[Any, set[int]], None]] = WeakKeyDictionary()


def _leading_to(roots: Sequence[Edge | None], targets: set[Edge]) -> set[Node]:
    """The nodes that must run for the gradient to reach `targets`."""
    oldest = min(vertex.sequence if isinstance(vertex, Node) else -1 for vertex, _ in targets)
    found: set[Node] = set()
    stack = [edge[0] for edge in roots if edge]
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in found and node.sequence > oldest:
            found.add(node)
            stack += [edge[0] for edge in node.edges if edge]
    useful: set[Node] = set()
    for node in sorted(found, key=lambda node: node.sequence):
        if any(edge and (edge[0] in useful or edge in targets) for edge in node.edges):
            useful.add(node)
    return useful


class _Pass:
    """`reached` ends up with the gradient of each leaf, or of each target. `seen` has the memory of gradients that
    code outside the engine may have kept, and which therefore cannot become a `.grad` without a copy."""

    def __init__(self, tensors: Sequence[Any], grads: Sequence[Any], retain: bool, targets: set[Edge] | None) -> None:
        self.reached: dict[Edge, Any] = {}
        self.seen: set[Storage] = {grad.blob.storage for grad in grads}
        self._waiting: dict[Node, list[Any]] = {}
        self._queue: list[tuple[int, Node]] = []
        roots = [edge_of(tensor) for tensor in tensors]
        useful = None if targets is None else _leading_to(roots, targets)
        self._send(roots, grads)
        self._run(retain, targets, useful, local.state.tape is None)

    def _run(self, retain: bool, targets: set[Edge] | None, useful: set[Node] | None, may_compile: bool) -> None:
        listeners = local.state.listeners
        while self._queue:
            if may_compile and (compiler := self._queue[0][1].compiler) is not None:
                compiler(lambda: self._run(retain, targets, useful, False))
                return
            node = heappop(self._queue)[1]
            incoming, needs = self._waiting.pop(node), node.needs
            if node.hooks:
                for index, hooks in node.hooks.items():
                    incoming[index] = self._hooked(hooks, incoming[index])
            if targets is not None and useful is not None:
                self.reached.update({(node, at): grad for at, grad in enumerate(incoming) if (node, at) in targets})
                if node not in useful:
                    continue
                needs = tuple([edge is not None and (edge[0] in useful or edge in targets) for edge in node.edges])
            outgoing = tracked_backward(node, incoming, needs) if listeners else node.backward(incoming, needs)
            if type(node) is not CallNode:
                self.seen.update(grad.blob.storage for grad in (*incoming, *outgoing) if grad is not None)
                outgoing = [grad if need else None for grad, need in zip(outgoing, needs, strict=True)]
            if not retain:
                node.release()
            self._send(node.edges, outgoing)
        for edge, grad in self.reached.items():
            if not isinstance(edge[0], Node) and edge[0]._hooks:
                self.reached[edge] = self._hooked(edge[0]._hooks, grad)

    def _send(self, edges: Sequence[Edge | None], grads: Sequence[Any]) -> None:
        for edge, grad in zip(edges, grads, strict=True):
            if edge is None or grad is None:
                continue
            vertex, index = edge
            if isinstance(vertex, Operand):
                self.reached[edge] = M.Add(self.reached[edge], grad) if edge in self.reached else grad
                continue
            waiting = self._waiting.get(vertex)
            if waiting is None:
                waiting = self._waiting[vertex] = [None] * vertex.outputs
                heappush(self._queue, (-vertex.sequence, vertex))
            waiting[index] = grad if waiting[index] is None else M.Add(waiting[index], grad)

    def _hooked(self, hooks: dict[Any, Any], grad: Any) -> Any:
        for hook in list(hooks.values()) if grad is not None else ():
            self.seen.add(grad.blob.storage)
            changed = hook(grad)
            if changed is not None:
                if not isinstance(changed, Operand) or (changed.shape, changed.dtype) != (grad.shape, grad.dtype):
                    raise RuntimeError(
                        f"a hook must return None or a {grad.dtype.name} tensor of shape {tuple(grad.shape)}"
                    )
                grad = changed
                self.seen.add(grad.blob.storage)
        return grad


def _targets(inputs: Sequence[Any]) -> list[Edge]:
    edges = [edge_of(tensor) for tensor in inputs]
    if None in edges:
        raise RuntimeError(f"input {edges.index(None)} does not require grad, so it has no gradient")
    return [edge for edge in edges if edge]


def backward(
    tensors: Sequence[Any],
    grads: Sequence[Any],
    retain_graph: bool,
    create_graph: bool,
    inputs: Sequence[Any] | None = None,
) -> None:
    """Add to the `.grad` of each leaf that `tensors` depend on, or of each of `inputs`."""
    state = local.state
    before, state.grad_enabled = state.grad_enabled, create_graph
    try:
        owners = None if inputs is None else dict(zip(_targets(inputs), inputs, strict=True))
        done = _Pass(tensors, grads, retain_graph, None if owners is None else set(owners))
        for edge, grad in done.reached.items():
            if grad is not None:
                _accumulate(edge[0] if owners is None else owners[edge], grad, done.seen, create_graph)
        if after_backward:
            reached = {id(edge[0]) for edge in done.reached}
            for key, finish in list(after_backward.items()):
                finish(key, reached)
    finally:
        state.grad_enabled = before


def _accumulate(owner: Operand, grad: Operand, taken: set[Storage], create_graph: bool) -> None:
    if not owner._requires_grad:
        return
    if owner._grad is not None:
        if create_graph or owner._grad._requires_grad:
            owner._grad = owner._grad + grad
        else:
            M.update(M.Add, owner._grad, grad)
        return
    layout, storage = owner.blob.layout, grad.blob.storage
    if grad.blob.layout is not layout or storage in taken or storage.nbytes != layout.nbytes or create_graph:
        grad = M.Transform(grad) if layout.is_contiguous or not layout.is_dense else strided_copy(grad, layout)
    taken.add(storage)
    owner._grad = grad


def gradients(
    tensors: Sequence[Any], grads: Sequence[Any], inputs: Sequence[Any], retain_graph: bool, create_graph: bool
) -> list[Any]:
    """The gradient of each of `inputs`, or None where `tensors` do not depend on it."""
    targets = _targets(inputs)
    with modes(grad_enabled=create_graph):
        reached = _Pass(tensors, grads, retain_graph, set(targets)).reached if targets else {}
    return [reached.get(edge) for edge in targets]


def differentiate_decomposition(
    call: Call, args: Sequence[Any], grads: Sequence[Any], needs: Sequence[bool]
) -> list[Any]:
    """A composite's gradients with a history of their own: run its parts again, and go back through those."""
    assert isinstance(call.function, Composite)
    # Fresh views, so that an operand that was computed from another does not pass its gradient on here as well.
    operands = [M.Reshape(x, tuple(x.shape)) if need else x for x, need in zip(args, needs, strict=False)]
    results = call.function.decompose(call, operands)
    given = [
        (out, grad)
        for out, grad in zip(results if call.returns_tuple else [results], grads, strict=False)
        if grad is not None
    ]
    wanted = [x for x, need in zip(operands, needs, strict=True) if need]
    found = iter(gradients([out for out, _ in given], [grad for _, grad in given], wanted, True, True))
    return [next(found) if need else None for need in needs]


CallNode.differentiate_decomposition = differentiate_decomposition
