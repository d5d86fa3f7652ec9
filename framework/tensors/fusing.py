"""Spare eager code the cost of several small calls."""

import functools
from collections.abc import Callable
from typing import Any

from framework.math.dispatch import is_tracked, local
from framework.math.records import Composite


def fused(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Have eager code run a function's steps, and its checks, as one program. It must read no value on the host.

    Operands go by position and attributes by name. A tape, a listener and autograd still see each step.
    """
    composite = Composite(definition, definition.__name__.title().replace("_", ""))
    names = composite.attributes

    @functools.wraps(definition)
    def function(*operands: Any, **attributes: Any) -> Any:
        state = local.state
        if state.tape is None and not state.listeners and not is_tracked(*operands):
            return composite.dispatch((*operands, *map(attributes.__getitem__, names)))
        return definition(*operands, **attributes)

    return function
