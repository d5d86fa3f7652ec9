"""The protocol: a process for each runner, one of them running at a time, in interleaved rounds."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import worker
from benchmarks.runners import Task
from benchmarks.worker import Result

IMPORTS = {"fusegrad": "framework, layers, optim", "torch": "torch"}
IMPORT_REPEATS = 5
LONG_RUN_STEPS = (1_000, 10_000)


@dataclass(frozen=True)
class Protocol:
    rounds: int
    seconds: float  # of one round


class Process(ProcessPoolExecutor):
    """A worker, asleep but for the duration of `ask`."""

    def __init__(self) -> None:
        super().__init__(max_workers=1, mp_context=multiprocessing.get_context("spawn"))

    def ask(self, method: str, *args: Any) -> Any:
        return self.submit(worker.call, method, *args).result()


@contextmanager
def empty_caches() -> Iterator[dict[str, str]]:
    """Environment variables that point both compilers at new folders. JAX keeps no cache on disk."""
    with tempfile.TemporaryDirectory(prefix="fusegrad-bench-") as folder:
        yield {name: str(Path(folder, name)) for name in ("FUSEGRAD_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}


@contextmanager
def noting_failure(result: Result) -> Iterator[None]:
    """One runner's failure goes into the table instead of ending the run."""
    try:
        yield
    except Exception as error:
        result.failed, result.step = f"{type(error).__name__}: {error}", None
        print(error.__cause__ or error, file=sys.stderr)


def compare(task: Task, runners: Sequence[str], protocol: Protocol, caches: dict[str, str]) -> dict[str, Result]:
    """Measure every runner on one task."""
    results = {runner: Result() for runner in runners}
    with ExitStack() as stack:
        processes = {runner: stack.enter_context(Process()) for runner in runners}
        # The compiled step starts first, so that it finds no kernel that eager code has built.
        for runner in sorted(runners, key=lambda name: name != "compiled"):
            with noting_failure(results[runner]):
                results[runner] = processes[runner].ask("start", runner, task, caches)
        for round_index in range(protocol.rounds):
            for runner, result in results.items():
                if result.skipped or result.failed:
                    continue
                with noting_failure(result):
                    if round_index == 0:
                        result.variant = processes[runner].ask("choose_variant", protocol.seconds / 2)
                    median = processes[runner].ask("time_round", protocol.seconds)
                    result.step = min(median, result.step or median)
    return results


def compare_from_cold(task: Task, runners: Sequence[str], protocol: Protocol) -> dict[str, Result]:
    """The same from empty caches, and then the compiled first steps again in a new process."""
    with empty_caches() as caches:
        results = compare(task, runners, protocol, caches)
        if (compiled := results.get("compiled")) and not compiled.failed:
            with Process() as process, noting_failure(compiled):
                compiled.first_steps_warm = process.ask("start", "compiled", task, caches).first_steps
    return results


def memory_over_long_run(task: Task, runner: str) -> list[float]:
    """The peak in megabytes after each of `LONG_RUN_STEPS`."""
    early, late = LONG_RUN_STEPS
    with empty_caches() as caches, Process() as process:
        process.ask("start", runner, task, caches)
        return [process.ask("peak_after", early), process.ask("peak_after", late - early)]


def import_seconds() -> dict[str, float]:
    """The best of several imports, each in a new interpreter."""

    def once(modules: str) -> float:
        code = f"from time import perf_counter as now; start = now(); import {modules}; print(now() - start)"
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # a checkout gets bytecode, as an installed peer has
        return float(subprocess.check_output([sys.executable, "-c", code], env=cached))

    installed = {name: modules for name, modules in IMPORTS.items() if find_spec(modules.partition(",")[0])}
    return {name: min(once(modules) for _ in range(IMPORT_REPEATS)) for name, modules in installed.items()}
