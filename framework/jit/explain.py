"""The text of `explain()`. Kernels are timed on scratch memory, so that no state changes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from framework.devices import Blob, Layout
from framework.devices.launch import HostStep, Phase, Timing
from framework.dtypes import uint8
from framework.graph.lower import CheckFailedError
from framework.graph.tape import places
from framework.jit.programs import Run

ROUNDS = 3
MOST_RUNS = 20  # that are listed


def _measure(run: Run) -> list[Timing]:
    """The quickest of a few rounds on zeros, with 1 for every Python number."""
    assert run.program is not None
    spans: dict[int, tuple[int, int]] = {}  # the bytes that each found slot is used at
    numbers, sizes = [], []
    entry: Any
    for entry in run.entries:
        sizes += [layout.nbytes for layout in entry[0].outputs]
        for slot, offset, layout in places(entry):
            if layout is not None and slot is None:
                numbers.append(1)
            elif layout is not None and slot is not None and slot < 0:
                low, high = (layout.itemsize * (offset + end) for end in layout.reach)
                spans[slot] = min(low, spans.get(slot, (0, 0))[0]), max(high, spans.get(slot, (0, 0))[1])
    blobs = []
    for low, high in [spans[~position] for position in range(len(spans))] + [(0, sizes[slot]) for slot in run.kept]:
        blob = run.ctx.empty(Layout(run.ctx, uint8, (high - low,)))
        run.ctx.write(blob.storage, np.zeros(high - low, np.uint8))
        blobs.append(Blob(blob.storage, blob.layout, -low))
    plan, executable = run.program.plan, run.program.executable
    private = [step for step in plan.steps if not (isinstance(step, HostStep) and step.has_effect)]
    if len(private) < len(plan.steps):  # the other ranks do not expect these collectives
        executable = run.ctx.link(replace(plan, steps=private), fixed=True)
    rounds = [executable.measure(blobs, numbers) for _ in range(ROUNDS)]
    return min(rounds, key=lambda timings: sum(timing.seconds for timing in timings))


def _kernels(run: Run) -> list[str]:
    """A line for each kernel, the slowest first. The launches of one kernel are added up."""
    try:
        timings = _measure(run)
    except CheckFailedError:
        phases = [step for step in run.program.plan.steps if isinstance(step, Phase)] if run.program else []
        kernels = {
            f"    {each.algorithm.name} {each.algorithm.extents}": 0 for step in phases for each in step.launches
        }
        return ["  Its kernels cannot be timed, because zeros fail its checks:", *kernels]
    seconds: dict[tuple[str, Any], float] = {}
    launches: Counter[tuple[str, Any]] = Counter()
    for timing in timings:
        key = timing.name, timing.algorithm
        seconds[key] = seconds.get(key, 0) + timing.seconds
        launches[key] += timing.repeats
    total = sum(seconds.values())
    lines = [f"  {'us':>10} {'share':>6} {'launches':>8}  kernel (extents)"]
    for (name, algorithm), time in sorted(seconds.items(), key=lambda item: -item[1]):
        extents = f" {algorithm.extents}" if algorithm else ""
        lines.append(f"  {time * 1e6:10.1f} {time / (total or 1):6.1%} {launches[name, algorithm]:8}  {name}{extents}")
    return [*lines, f"  {total * 1e6:10.1f} in all"]


def _pieces(title: str, runs: list[Run]) -> list[str]:
    lines = [f"{title} ran as {len(runs)} program{'s' * (len(runs) != 1)}."]
    for number, run in enumerate(runs[:MOST_RUNS], 1):
        lines += ["", f"Program {number}: {len(run.entries)} math calls"]
        lines += _kernels(run) if run.program else ["  It ran unfused, because its shapes or its calls keep changing."]
        lines += [f"  It ends because {run.reason}."] * bool(run.reason)
    return lines + ["", f"{len(runs) - MOST_RUNS} more are not listed."] * (len(runs) > MOST_RUNS)


def describe(runs: list[Run], backward: list[Run], verdict: str) -> str:
    lines = [verdict, *_pieces("The latest call", runs)]
    if backward:
        lines += ["", *_pieces("The latest backward pass through it", backward)]
    return "\n".join(lines)
