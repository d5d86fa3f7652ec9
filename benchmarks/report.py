"""Results as Markdown tables, with ratios and their geometric means."""

import os
import platform
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.runners import PEERS
from benchmarks.worker import COMPARED_STEPS, Result

# Rounding differs between frameworks, and a few steps of training magnify that.
TOLERANCE = 2e-3
# JAX's models have weights and layouts of their own.
SAME_WEIGHTS = ("eager", "compiled", "torch.compile", "onnxruntime")

Row = dict[str, Result]  # by runner
Rows = dict[str, Row]  # by workload
Cell = Callable[[Row], float | None]


@dataclass(frozen=True)
class Column:
    title: str
    cell: Cell
    is_ratio: bool = False


def figure(runner: str, name: str, scale: float = 1) -> Cell:
    def cell(row: Row) -> float | None:
        value = getattr(row[runner], name) if runner in row else None
        return value and value * scale

    return cell


def ratio(title: str, above: Cell, below: Cell) -> Column:
    def cell(row: Row) -> float | None:
        top, bottom = above(row), below(row)
        return top / bottom if top and bottom else None

    return Column(title, cell, is_ratio=True)


def best_peer(row: Row) -> float | None:
    return min((result.step for runner, result in row.items() if runner in PEERS and result.step), default=None)


def deviation(runner: str) -> Cell:
    """The largest relative difference from PyTorch's values."""

    def cell(row: Row) -> float | None:
        ours, theirs = (np.array(row.get(name, Result()).values) for name in (runner, "torch"))
        return float(np.max(np.abs(ours / theirs - 1))) if ours.size and theirs.size else None

    return cell


def by_runner(rows: Rows, name: str, scale: float = 1) -> list[Column]:
    return [Column(runner, figure(runner, name, scale)) for runner in next(iter(rows.values()))]


def speed_tables(title: str, rows: Rows) -> list[str]:
    compiled, eager, torch = (figure(runner, "step") for runner in ("compiled", "eager", "torch"))
    ratios = [
        ratio("best peer / compiled", best_peer, compiled),
        ratio("torch / compiled", torch, compiled),
        ratio("torch / eager", torch, eager),
    ]
    deviations = [Column(runner, deviation(runner)) for runner in SAME_WEIGHTS]
    return [
        table(f"{title}: milliseconds a step", rows, by_runner(rows, "step", 1e3) + ratios),
        table(f"{title}: relative difference from PyTorch in the first {COMPARED_STEPS} results", rows, deviations),
        "\n".join(notes(rows)),
    ]


def cost_tables(rows: Rows) -> list[str]:
    cold, warm = figure("compiled", "first_steps"), figure("compiled", "first_steps_warm")
    start = [
        Column("compiled, warm cache", warm),
        ratio("jax / compiled", figure("jax", "first_steps"), cold),
        ratio("torch.compile / compiled", figure("torch.compile", "first_steps"), cold),
        ratio("jax / warm", figure("jax", "first_steps"), warm),
    ]
    memory = [
        ratio(f"torch / {runner}", figure("torch", "peak_megabytes"), figure(runner, "peak_megabytes"))
        for runner in ("compiled", "eager")
    ]
    return [
        table("First three steps: seconds, from empty caches", rows, by_runner(rows, "first_steps") + start),
        table("Peak memory of the process: megabytes", rows, by_runner(rows, "peak_megabytes") + memory),
    ]


def notes(rows: Rows) -> list[str]:
    """Why a cell is empty, and which variant of a peer was the fastest."""
    cases: dict[str, list[str]] = {}
    for workload, row in rows.items():
        for runner, result in row.items():
            note = result.failed.partition("\n")[0] or result.skipped or result.variant
            if note:
                cases.setdefault(f"{runner}: {note}", []).append(workload)
    return [f"- {note} ({'; '.join(workloads)})" for note, workloads in sorted(cases.items())]


def faults(rows: Rows) -> list[str]:
    """What makes the run a failure: fusegrad raised, or its results are not PyTorch's."""
    found = []
    for workload, row in rows.items():
        for runner in row.keys() - PEERS.keys():
            difference = deviation(runner)(row) or 0
            if row[runner].failed:
                found.append(f"{workload}, {runner}: {row[runner].failed}")
            elif not difference <= TOLERANCE:  # NaN too
                found.append(f"{workload}, {runner}: differs from PyTorch by {difference:.2g}, above {TOLERANCE}")
    return found


def table(title: str, rows: Rows, columns: Sequence[Column]) -> str:
    columns = [column for column in columns if any(column.cell(row) is not None for row in rows.values())]
    if not columns:
        return ""
    lines = [["workload", *(column.title for column in columns)]]
    lines += [[name, *(number(column.cell(row), column.is_ratio) for column in columns)] for name, row in rows.items()]
    if any(column.is_ratio for column in columns):
        larger = [row for name, row in rows.items() if not name.startswith("tiny")]
        lines.append(["geometric mean", *(mean(column, list(rows.values())) for column in columns)])
        if 0 < len(larger) < len(rows):
            lines.append(["without tiny", *(mean(column, larger) for column in columns)])
    return markdown(title, lines)


def mean(column: Column, rows: Sequence[Row]) -> str:
    """Empty unless every row has a ratio: a mean of the survivors would flatter."""
    values = [value for row in rows if (value := column.cell(row))]
    return number(statistics.geometric_mean(values), True) if column.is_ratio and len(values) == len(rows) else ""


def number(value: float | None, is_ratio: bool = False) -> str:
    if value is None:
        return "-"
    if is_ratio:
        return f"{value:.2f}x"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def markdown(title: str, lines: Sequence[Sequence[str]]) -> str:
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    padded = [" | ".join(map(str.ljust, line, widths)) for line in ruled]
    return f"### {title}\n\n" + "\n".join(f"| {line} |" for line in padded)


def hardware(device: str) -> str:
    processor, cpuinfo = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if cpuinfo.exists():
        fields = (line.partition(":") for line in cpuinfo.read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in fields}
        vectors = [flag for flag in ("avx512f", "avx2") if flag in facts.get("flags", "").split()]
        processor = ", ".join([facts.get("model name", processor), *vectors[:1]])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = ("fusegrad", "torch", "jax", "onnxruntime")
    versions = [f"{name} {found.version}" for name in packages for found in list(metadata.distributions(name=name))[:1]]
    return f"Device {device} on {processor}, {cores} cores; Python {platform.python_version()}, {', '.join(versions)}"
