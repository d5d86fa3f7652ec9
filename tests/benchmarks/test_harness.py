"""The benchmark's arithmetic and plumbing. Nothing here depends on how long a step takes."""

import json
import math

import numpy as np
import pytest

from benchmarks import measure, report
from benchmarks.__main__ import main
from benchmarks.runners import Task, rotating_batches
from benchmarks.worker import Result


def cells(table, first):
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    return dict(zip(rows[0], next(row for row in rows if row[0] == first), strict=True))


def test_ratios_take_the_best_peer_of_each_row():
    rows = {
        "tiny": {"compiled": Result(step=0.001), "torch": Result(step=0.016), "jax": Result(step=0.008)},
        "mlp": {"compiled": Result(step=0.002), "torch": Result(step=0.004), "jax": Result(skipped="absent")},
    }
    speeds, _, notes = report.speed_tables("Training", rows)
    assert cells(speeds, "tiny")["jax"] == "8" and cells(speeds, "mlp")["jax"] == "-"
    ratios = [cells(speeds, row)["best peer / compiled"] for row in ("tiny", "mlp", "geometric mean", "without tiny")]
    assert ratios == ["8.00x", "2.00x", "4.00x", "2.00x"]
    assert notes == "- jax: absent (mlp)"


def test_a_failure_leaves_no_mean_and_fails_the_run():
    rows = {
        "mlp": {"compiled": Result(step=1), "torch": Result(step=2)},
        "cnn": {"compiled": Result(failed="ValueError: no"), "torch": Result(step=2)},
    }
    assert cells(report.speed_tables("Training", rows)[0], "geometric mean")["best peer / compiled"] == ""
    assert report.faults(rows) == ["cnn, compiled: ValueError: no"]


@pytest.mark.parametrize(("loss", "count"), [(2.0001, 0), (2.1, 1), (math.nan, 1)])
def test_losses_must_be_those_of_pytorch(loss, count):
    rows = {"mlp": {"compiled": Result(values=[3, loss]), "torch": Result(values=[3, 2])}}
    assert len(report.faults(rows)) == count


def test_batches_rotate_within_the_ranges_of_the_sample():
    sample = np.zeros((4, 3), np.float32), np.array([0, 9, 2, 5])
    batches = rotating_batches(Task("tiny"), sample, np.asarray)
    assert len({inputs.tobytes() + labels.tobytes() for inputs, labels in batches}) == len(batches) > 100
    assert all(inputs.dtype == np.float32 and 0 <= labels.min() <= labels.max() <= 9 for inputs, labels in batches)
    (inputs,) = rotating_batches(Task("tiny", training=False, batch=1), sample, np.asarray)[0]
    assert inputs.shape == (1, 3)


def test_a_run_prints_tables_and_writes_json(tmp_path, capsys):
    path = tmp_path / "run.json"
    arguments = "--suites train --workloads tiny --runners eager compiled --rounds 1 --seconds 0.01 --json"
    assert main([*arguments.split(), str(path)]) == 0
    assert "### Training: milliseconds a step" in capsys.readouterr().out
    row = json.loads(path.read_text())["train"]["tiny"]
    assert row["compiled"]["values"] == pytest.approx(row["eager"]["values"], rel=1e-5)
    assert row["compiled"]["first_steps_warm"] is not None


def test_a_runner_that_raises_or_cannot_run_is_noted():
    row = measure.compare(Task("tiny", device="abacus"), ["eager", "jax"], measure.Protocol(1, 0.01), {})
    assert "abacus" in row["eager"].failed and row["jax"].skipped == "does not run on abacus"
