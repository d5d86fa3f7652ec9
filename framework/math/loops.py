"""Recurrence as one node: a step that is compiled once and launched for every turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framework.devices import Layout
from framework.graph.builder import Ref
from framework.graph.lower import Lowering
from framework.math.copies import Concat
from framework.math.dispatch import Call, is_tracked
from framework.math.records import Composite, Primitive
from framework.math.views import Split, squeeze, unsqueeze


class _Loop(Primitive):
    """The operands are `carries` states, then `sequences` with time as their first axis, then constants."""

    def step_call(self, call: Call) -> Call:
        step, attributes, carries, sequences, _ = call.attributes
        # The step sees every operand without gaps, whatever its real strides: lowering may copy it to that layout.
        timed = range(carries, carries + sequences)
        key = [layout and layout.view(layout.shape[at in timed :]) for at, layout in enumerate(call.inputs)]
        return step.prepare([*key, *attributes])  # type: ignore[no-any-return]

    def trace(self, call: Call) -> None:
        carries, first = call.attributes[2], call.inputs[call.attributes[2]]
        assert first is not None
        outputs = enumerate(self.step_call(call).outputs)
        call.outputs = tuple([found.view((first.shape[0] + (at < carries), *found.shape)) for at, found in outputs])
        call.returns_tuple = True

    def lower(self, graph: Lowering, call: Call, *operands: Any) -> list[Ref]:
        _, _, carries, sequences, reverse = call.attributes
        turns = operands[carries].shape[0]

        def at(ref: Ref, time: int) -> tuple[Ref, int]:
            return ref.with_axis(0, (), (), time), -ref.strides[0] if reverse else ref.strides[0]

        results = [graph.new(layout.dtype, layout.shape) for layout in call.outputs]
        if not any(layout.numel for layout in call.outputs):
            return results
        first, before, after = (turns - 1, turns, turns - 1) if reverse else (0, 0, 1)
        for initial, history in zip(operands[:carries], results, strict=False):
            graph.copy(initial, at(history, before)[0])
        inputs: list[tuple[Ref | None, int]] = [at(history, before) for history in results[:carries]]
        inputs += [(None, 0) if ref is None else at(ref, first) for ref in operands[carries : carries + sequences]]
        inputs += [(ref, 0) for ref in operands[carries + sequences :]]
        graph.loop(
            self.step_call(call),
            turns,
            inputs,
            [at(ref, after if k < carries else first) for k, ref in enumerate(results)],
        )
        return results


def _signature(
    *ins: Layout | None, step: Composite, attributes: tuple[Any, ...], carries: int, sequences: int, reverse: bool
) -> None:
    """Call `step` for each time."""


Loop = _Loop(_signature, "Loop")


def scan(
    step: Composite,
    carries: Sequence[Any],
    sequences: Sequence[Any],
    constants: Sequence[Any],
    reverse: bool,
    *attributes: Any,
) -> Any:
    """`step(*carries, *one time of each sequence, *constants)` returns the next carries, then any other results.

    Those are stacked over time. A carry's stack has one more entry, its first value: first, or last if `reverse`.
    When a gradient is wanted, which only happens beyond the first order, the loop runs in Python.
    """
    operands = [*carries, *sequences, *constants]
    if not is_tracked(*operands):
        return Loop(operands, step, attributes, len(carries), len(sequences), reverse)
    turns = sequences[0].shape[0]
    slices = [
        [None] * turns if x is None else [squeeze(each, 0) for each in Split(x, 0, (1,) * turns)] for x in sequences
    ]
    rows = [tuple(carries)]
    for time in range(turns)[:: -1 if reverse else 1]:
        rows.append(step(*rows[-1][: len(carries)], *(each[time] for each in slices), *constants, *attributes))
    rows = rows[::-1] if reverse else rows
    return [Concat([unsqueeze(row[at], 0) for row in rows if at < len(row)], 0) for at in range(max(map(len, rows)))]
