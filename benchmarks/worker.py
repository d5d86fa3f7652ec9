"""The clock: times one runner on one task, in a process of its own that lives through all the rounds."""

import itertools
import logging
import os
import resource
import statistics
import sys
import warnings
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.runners import PEER_PACKAGES, RUNNERS, Task, Unavailable, Variant

FIRST_STEPS = 3
COMPARED_STEPS = 5
FEWEST_SAMPLES = 5


@dataclass
class Result:
    """What was measured of one runner on one task. Times are in seconds."""

    step: float | None = None  # the best round's median
    first_steps: float | None = None
    first_steps_warm: float | None = None
    peak_megabytes: float | None = None
    values: list[float] = field(default_factory=list)  # the first losses, or the first outputs' mean magnitudes
    variant: str = ""
    skipped: str = ""
    failed: str = ""


class Clock:
    """Runs a variant over its batches, reading the loss of every training step."""

    def __init__(self, variant: Variant, training: bool) -> None:
        self.variant = variant
        self.training = training
        self.batches = itertools.cycle(variant.batches)

    def step(self) -> Any:
        result = self.variant.call(*next(self.batches))
        return result.item() if self.training else result

    def median(self, seconds: float) -> float:
        # The warm-up also outlasts the spinning threads of the process that ran before.
        self._samples(seconds / 4, fewest=1)
        return statistics.median(self._samples(seconds, FEWEST_SAMPLES))

    def _samples(self, seconds: float, fewest: int) -> list[float]:
        samples: list[float] = []
        end = perf_counter() + seconds
        while (start := perf_counter()) < end or len(samples) < fewest:
            self.step()
            samples.append(perf_counter() - start)
        return samples


class Worker:
    """The state of this process between the calls that the parent makes."""

    def start(self, runner: str, task: Task, caches: dict[str, str]) -> Result:
        """Build the model and take the first steps, with the plainest variant."""
        os.environ.update(caches)
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        self.variants = RUNNERS[runner](task)
        try:
            self.clock = Clock(next(self.variants), task.training)
        except Unavailable as reason:
            return Result(skipped=str(reason))
        except ModuleNotFoundError as error:
            if error.name not in PEER_PACKAGES:
                raise
            return Result(skipped=f"{error.name} is not installed; run `make bench`")
        start = perf_counter()
        outputs = [self.clock.step() for _ in range(FIRST_STEPS)]
        first_steps = perf_counter() - start
        outputs += [self.clock.step() for _ in range(COMPARED_STEPS - FIRST_STEPS)]
        values = [float(np.abs(np.asarray(output)).mean()) for output in outputs]
        return Result(first_steps=first_steps, peak_megabytes=peak_megabytes(), values=values)

    def choose_variant(self, seconds: float) -> str:
        """Keep the fastest variant for the rounds, and name it if there was a choice."""
        clocks = [self.clock, *(Clock(variant, self.clock.training) for variant in self.variants)]
        if len(clocks) == 1:
            return ""
        self.clock = min(clocks, key=lambda clock: clock.median(seconds))
        return self.clock.variant.name

    def time_round(self, seconds: float) -> float:
        return self.clock.median(seconds)

    def peak_after(self, steps: int) -> float:
        for _ in range(steps):
            self.clock.step()
        return peak_megabytes()


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


_worker = Worker()


def call(method: str, *args: Any) -> Any:
    """The parent's way in."""
    return getattr(_worker, method)(*args)
