"""How the costs of a compiled training step grow when one size of the job does: `python -m benchmarks.growth`."""

import argparse
import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.measure import Process, empty_caches
from benchmarks.runners import Variant
from benchmarks.sweep import perceptron
from benchmarks.worker import COMPARED_STEPS, Clock, peak_megabytes
from benchmarks.workloads import Workload, cnn, gpt, lstm, resnet, step_of

Define = Callable[..., Workload]


def deep_resnet(fw: Any, nn: Any, F: Any, optim: Any, rng: Any, times: int) -> Workload:
    """ResNet-20 with `times` as many blocks, at a quarter of its batch."""
    model, _, arrays = resnet(fw, nn, F, optim, rng, batch=16)
    stages = [*model]
    for last in (10, 7, 4):  # of the three blocks at each resolution
        stages[last:last] = [copy.deepcopy(stages[last]) for _ in range(3 * (times - 1))]
    model = nn.Sequential(*stages)
    return model, optim.SGD(model.parameters(), lr=1e-4, momentum=0.9), arrays


def mlp(depth: int = 2, width: int = 512, batch: int = 128) -> Define:
    return partial(perceptron, sizes=[784, *[width] * depth, 10], batch=batch)


# The usual job, and one with ten times as much of one thing.
JOBS: dict[str, tuple[Define, Define]] = {
    "depth, mlp": (mlp(depth=3), mlp(depth=30)),
    "depth, resnet": (partial(deep_resnet, times=1), partial(deep_resnet, times=10)),
    "depth, gpt": (gpt, partial(gpt, depth=40)),
    "batch, mlp": (mlp(), mlp(batch=1280)),
    "batch, cnn": (cnn, partial(cnn, batch=640)),
    "batch, resnet": (resnet, partial(resnet, batch=640)),
    "batch, gpt": (gpt, partial(gpt, batch=120)),
    "length, lstm": (lstm, partial(lstm, length=500)),
    "length, gpt (attention grows 100x)": (gpt, partial(gpt, length=640)),
    "parameters, mlp": (mlp(), mlp(width=2224)),
    "parameters, gpt": (gpt, partial(gpt, width=408)),
}


@dataclass(frozen=True)
class Costs:
    step_milliseconds: float
    compile_seconds: float  # what the first steps take beyond as many later ones
    megabytes: float  # the peak, beyond that of the imports


def measure(define: Define, caches: dict[str, str], seconds: float) -> Costs:
    os.environ.update(caches)
    import framework as fw
    import layers as nn
    import layers.functional as F
    import optim

    imported = peak_megabytes()
    model, optimizer, arrays = define(fw, nn, F, optim, np.random.default_rng(0))
    batch = tuple(fw.tensor(array) for array in arrays)
    clock = Clock(Variant("compiled", fw.compile(step_of(model, optimizer, F)), [batch]), training=True)
    start = perf_counter()
    for _ in range(COMPARED_STEPS):
        clock.step()
    first_steps, step = perf_counter() - start, clock.median(seconds)
    return Costs(step * 1e3, first_steps - COMPARED_STEPS * step, peak_megabytes() - imported)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", default="", help="take only the jobs whose name has this text")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long each step is timed (default: 0.5)")
    options = parser.parse_args()
    titles = {"step_milliseconds": "step, ms", "compile_seconds": "cold compile, s", "megabytes": "memory, MB"}
    lines = [["ten times the", *(part for title in titles.values() for part in (title, "at 10x", "ratio"))]]
    known: dict[Define, Costs] = {}
    for name in (name for name in JOBS if options.only in name):
        for define in set(JOBS[name]) - known.keys():
            with empty_caches() as caches, Process() as process:
                known[define] = process.submit(measure, define, caches, options.seconds).result()
        lines.append([name])
        for field in titles:
            usual, grown = (getattr(known[define], field) for define in JOBS[name])
            lines[-1] += report.number(usual), report.number(grown), report.number(grown / usual, is_ratio=True)
    print(report.hardware("cpu"), report.markdown("Growth of a compiled training step", lines), sep="\n\n")


if __name__ == "__main__":
    main()
