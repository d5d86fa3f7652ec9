"""`fw.summary`: a model's layers, with their output shapes, parameters and FLOPs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from framework.devices import Blob
from framework.graph.tape import Tape
from framework.inspection.tables import table
from framework.math.dispatch import modes
from framework.math.operand import Operand
from framework.math.pointwise import broadcast_shapes
from framework.module import Module

# Multiply-adds. Convolutions count by their definition, whichever algorithm runs them.
_PRODUCTS = {
    "Contract": lambda call: prod(broadcast_shapes("Contract", *(layout.shape for layout in call.inputs))),
    "Conv": lambda call: call.outputs[0].numel * prod(call.inputs[1].shape[1:]),
    "ConvTranspose": lambda call: call.inputs[0].numel * prod(call.inputs[1].shape[1:]),
    "Loop": lambda call: (call.outputs[0].shape[0] - 1) * _products(call.function.step_call(call)),
}


def _products(call: Any) -> int:
    if call.function.name in _PRODUCTS:
        return _PRODUCTS[call.function.name](call)
    return sum(_products(entry[0]) for entry in call.body.entries) if call.body else 0


class _Counter(Tape):
    """Runs each call at once, and counts its work."""

    flops = 0

    def append(self, call: Any, operands: Sequence[Any]) -> list[Blob]:
        self.flops += 2 * _products(call)
        return call.run(operands)

    def notice(self, *event: Any) -> None:
        pass

    def flush(self) -> None:
        pass


@dataclass
class Row:
    """One module, with all that it holds. `shapes` are of its first output, and `flops` add up over its calls."""

    name: str
    kind: str
    parameters: int
    shapes: list[tuple[int, ...]]
    flops: int = 0
    calls: int = 0


@dataclass(repr=False)
class Summary:
    """The first row is the whole model. A parameter that is shared counts once."""

    rows: list[Row]
    parameters: int
    trainable: int
    flops: int

    def __repr__(self) -> str:
        lines = [("layer", "type", "output", "parameters", "FLOPs")]
        for row in self.rows:
            output = ", ".join(map(str, row.shapes)) + (f", {row.calls} calls" if row.calls > 1 else "")
            name = "  " * row.name.count(".") + (row.name or "(model)")
            lines.append((name, row.kind, output or "-", f"{row.parameters:,}", f"{row.flops:,}"))
        return f"{table(lines, 3)}\n{self.parameters:,} parameters ({self.trainable:,} trainable), {self.flops:,} FLOPs"


def _shapes(output: Any) -> list[tuple[int, ...]]:
    if isinstance(output, Operand):
        return [tuple(output.shape)]
    parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple | list) else ()
    return [shape for part in parts for shape in _shapes(part)]


def summary(model: Module, *inputs: Any, **named: Any) -> Summary:
    """Call the model once, in evaluation mode and without gradients, and describe it. Print the result for a table."""
    if not isinstance(model, Module):
        raise TypeError(f"summary takes a Module and its inputs, got a {type(model).__name__}")
    counter, rows = _Counter(), []
    starts: list[int] = []

    def finish(row: Row, module: Module, args: Any, output: Any) -> None:
        row.shapes = row.shapes or _shapes(output)
        row.flops += counter.flops - starts.pop()
        row.calls += 1

    with ExitStack() as undo, modes(tape=counter, grad_enabled=False):
        for name, module in model.named_modules():
            rows.append(Row(name, type(module).__name__, sum(each.numel() for each in module.parameters()), []))
            undo.enter_context(module.register_forward_pre_hook(lambda *_: starts.append(counter.flops)))
            undo.enter_context(module.register_forward_hook(partial(finish, rows[-1])))
            undo.callback(setattr, module, "training", module.training)
        model.eval()(*inputs, **named)
    trainable = sum(each.numel() for each in model.parameters() if each.requires_grad)
    return Summary(rows, rows[0].parameters, trainable, counter.flops)
