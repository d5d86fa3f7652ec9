"""Listeners that know, in the backward pass, where each node came from."""

from __future__ import annotations

from bisect import bisect
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from framework.math.dispatch import Function, local
from framework.math.history import Node, next_sequence

MOST_MARKS = 100_000


class Tracker:
    """Nodes are numbered as they are made, so a place with the number at which it began covers all of its nodes."""

    def __init__(self) -> None:
        self._marks: deque[tuple[int, Any]] = deque([(-1, None)], MOST_MARKS)

    def mark(self, place: Any) -> None:
        """Say where the nodes that follow come from."""
        if place != self._marks[-1][1]:
            self._marks.append((next_sequence(), place))

    def origin(self, node: Node) -> Any:
        """The place of a node, or None if it was made while nobody listened."""
        position = bisect(self._marks, node.sequence, key=lambda mark: mark[0])
        return self._marks[position - 1][1] if position else None

    def __call__(self, function: Function, args: tuple[Any, ...]) -> Any:
        """Pass a call on to the listeners below."""
        count = len(args) - len(function.attributes)
        return function(args[:count], *args[count:]) if function.variadic else function(*args)

    def backward(self, node: Node, grads: list[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """Take the node's backward step by calling `run`."""
        raise NotImplementedError


def tracked_backward(node: Node, grads: list[Any], needs: tuple[bool, ...]) -> Sequence[Any]:
    run = partial(node.backward, grads, needs)
    for listener in local.state.listeners:
        if isinstance(listener, Tracker):
            run = partial(listener.backward, node, grads, run)
    return run()
