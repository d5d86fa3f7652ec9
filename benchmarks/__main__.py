"""Time fusegrad and its peers, and print the tables. A ratio above 1 is in fusegrad's favour."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks import measure, report
from benchmarks.large import LARGE
from benchmarks.runners import OURS, RUNNERS, Task
from benchmarks.sweep import SWEEP
from benchmarks.workloads import WORKLOADS

Outcome = tuple[Any, list[str]]  # a suite's measurements, and its tables


def chosen(options: argparse.Namespace, workloads: Iterable[str]) -> list[str]:
    return [name for name in workloads if name in options.workloads]


def compare_all(options: argparse.Namespace, tasks: dict[str, Task], from_cold: bool = False) -> report.Rows:
    protocol = measure.Protocol(options.rounds, options.seconds)
    rows = {}
    with measure.empty_caches() as caches:
        for label, task in tqdm(tasks.items(), leave=False, disable=None):
            runners = [runner for runner in options.runners if runner != "onnxruntime" or not task.training]
            if from_cold:
                rows[label] = measure.compare_from_cold(task, runners, protocol)
            else:
                rows[label] = measure.compare(task, runners, protocol, caches)
    return rows


def train(options: argparse.Namespace) -> Outcome:
    rows = compare_all(options, {name: Task(name, options.device) for name in chosen(options, WORKLOADS)}, True)
    return rows, report.speed_tables("Training", rows) + report.cost_tables(rows)


def inference(options: argparse.Namespace) -> Outcome:
    tasks = {
        f"{name}, {label}": Task(name, options.device, training=False, batch=batch)
        for name in chosen(options, WORKLOADS)
        for label, batch in (("batch 1", 1), ("training batch", None))
    }
    rows = compare_all(options, tasks)
    return rows, report.speed_tables("Inference", rows)


def sweep(options: argparse.Namespace) -> Outcome:
    rows = compare_all(options, {name: Task(name, options.device) for name in chosen(options, SWEEP)})
    return rows, report.speed_tables("Training other models", rows)


def large(options: argparse.Namespace) -> Outcome:
    rows = compare_all(options, {name: Task(name, options.device) for name in chosen(options, LARGE)})
    return rows, report.speed_tables("Training at large sizes", rows)


def memory(options: argparse.Namespace) -> Outcome:
    task = Task("tiny", options.device)
    peaks = {runner: measure.memory_over_long_run(task, runner) for runner in options.runners if runner in OURS}
    lines = [["tiny", *(f"after {steps:,} steps" for steps in measure.LONG_RUN_STEPS)]]
    lines += [[runner, *(f"{peak:.1f}" for peak in pair)] for runner, pair in peaks.items()]
    return peaks, [report.markdown("Peak memory over a long run: megabytes", lines)]


def imports(options: argparse.Namespace) -> Outcome:
    seconds = measure.import_seconds()
    lines = [["import", "seconds", "torch / this"]]
    for name, value in seconds.items():
        gain = seconds["torch"] / value if "torch" in seconds else None
        lines.append([measure.IMPORTS[name], report.number(value), report.number(gain, is_ratio=True)])
    return seconds, [report.markdown("Import time", lines)]


SUITES = {"train": train, "inference": inference, "sweep": sweep, "large": large, "memory": memory, "import": imports}
COMPARISONS = {"train": WORKLOADS, "inference": WORKLOADS, "sweep": SWEEP, "large": LARGE}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    usual = [suite for suite in SUITES if suite not in ("sweep", "large")]
    workloads = [*WORKLOADS, *SWEEP, *LARGE]
    parser.add_argument(
        "--suites", nargs="+", choices=SUITES, help="default: all but sweep and large; on a GPU, train and large"
    )
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads, help="default: all")
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=list(RUNNERS), help="default: all")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--rounds", type=int, default=3, help="interleaved rounds; the best median counts (default: 3)")
    parser.add_argument("--seconds", type=float, default=0.5, help="length of one runner's round (default: 0.5)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    options = parser.parse_args(arguments)
    on_gpu = [suite for suite in ("train", "large") if chosen(options, COMPARISONS[suite])] or ["train"]
    options.suites = options.suites or (usual if options.device == "cpu" else on_gpu)
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above zero")
    for suite in options.suites:
        if suite in COMPARISONS and not chosen(options, COMPARISONS[suite]):
            parser.error(f"the suite {suite} has none of those workloads; it has {', '.join(COMPARISONS[suite])}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    measured: dict[str, Any] = {"hardware": report.hardware(options.device)}
    print(measured["hardware"], end="\n\n", flush=True)
    faults = []
    for suite in options.suites:
        measured[suite], tables = SUITES[suite](options)
        print(*filter(None, tables), sep="\n\n", end="\n\n", flush=True)
        if suite in COMPARISONS:
            faults += report.faults(measured[suite])
        if options.json:
            options.json.write_text(json.dumps(measured, indent=2, default=dataclasses.asdict), encoding="utf-8")
    for fault in faults:
        print(f"FAILED {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
