"""The loader's worker processes: order, random streams, errors, deaths and clean-up."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import framework as fw
from framework import data

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")


class Computed(data.Dataset):
    def __init__(self, sample, size=6):
        self.sample, self.size = sample, size

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.size


def forked(dataset, **options):
    return data.DataLoader(dataset, num_workers=2, multiprocessing_context="fork", **options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_the_batches_of_one_process(method):
    def epoch(**options):
        fw.manual_seed(1)
        loader = data.DataLoader(data.TensorDataset(fw.arange(11.0)), 2, shuffle=True, **options)
        return [batch.tolist() for [batch] in loader]

    assert epoch(num_workers=2, multiprocessing_context=method) == epoch()


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_and_epoch_has_its_own_repeatable_random_stream(persistent):
    def draws():
        fw.manual_seed(1)
        dataset = Computed(lambda index: (random.random(), np.random.rand(), fw.rand(()).item()), 4)
        loader = forked(dataset, batch_size=None, persistent_workers=persistent)
        return [number for _ in range(2) for sample in loader for number in sample]

    first = draws()
    assert len(set(first)) == 24 and draws() == first


def test_a_stream_is_shared_out_by_worker_info():
    class Shards(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            assert info.dataset is self and info.num_workers == 2
            return iter(range(self.start, self.start + 3 + 4 * info.id))

    def choose_start(number):
        data.get_worker_info().dataset.start = 10 * number

    batches = [batch.tolist() for batch in forked(Shards(), batch_size=2, worker_init_fn=choose_start)]
    assert batches == [[0, 1], [10, 11], [2], [12, 13], [14, 15], [16]]
    assert data.get_worker_info() is None


def test_large_requests_and_batches_do_not_block_each_other():
    loader = forked(range(400_000), batch_size=100_000, collate_fn=lambda batch: np.repeat(batch, 4), timeout=60)
    assert [batch[0] for batch in loader] == [0, 100_000, 200_000, 300_000]


def test_a_large_array_that_the_data_set_reuses_arrives_as_it_was():
    buffer = np.zeros((300, 500), order="F")

    def refill(index):
        buffer[:] = np.arange(500) + index
        return buffer

    batches = list(forked(Computed(refill), batch_size=None, collate_fn=lambda array: array, prefetch_factor=3))
    assert [(batch == np.arange(500) + index).all() for index, batch in enumerate(batches)] == [True] * 6
    assert batches[0].flags.writeable


def test_an_exception_arrives_in_its_place_with_its_type_and_traceback():
    batches = iter(forked(Computed(lambda index: 6 // (index - 1), 3)))
    assert next(batches).item() == -6
    with pytest.raises(ZeroDivisionError, match="(?s)worker 1.*test_workers.py"):
        next(batches)
    assert next(batches).item() == 6


def test_what_cannot_be_pickled_is_still_reported():
    class LocalError(Exception):
        pass

    def fail(number):
        raise LocalError("the cause")

    with pytest.raises(RuntimeError, match="LocalError: the cause"):
        list(forked(range(4), worker_init_fn=fail))
    with pytest.raises(TypeError, match="cannot pickle"):
        list(forked(Computed(lambda index: threading.Lock()), batch_size=None))


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), {}, "worker 0 died .signal 9"),
        (lambda index: os._exit(3), {}, "worker 0 died .exit code 3"),
        (lambda index: sys.exit(4), {}, "worker 0 died .exit code 4"),
        (lambda index: threading.Event().wait(), {"timeout": 0.1}, "worker 0 timed out"),
    ],
)
def test_a_dead_or_stuck_worker_ends_the_epoch_with_an_error(sample, options, message):
    others = set(multiprocessing.active_children())
    loader = forked(Computed(sample), persistent_workers=True, **options)
    batches = iter(loader)
    with pytest.raises(RuntimeError, match=message):
        next(batches)
    with pytest.raises(RuntimeError, match="earlier error"):
        next(batches)
    assert set(multiprocessing.active_children()) <= others
    loader.dataset.sample, loader.timeout = abs, 0
    assert len(list(loader)) == 6


def test_persistent_workers_start_afresh_after_a_break():
    loader = forked(Computed(lambda index: (index, os.getpid())), batch_size=None, persistent_workers=True)
    first = next(iter(loader))
    again = list(loader)
    assert [index for index, _ in again] == list(range(6)) and again[0] == first


def test_dropping_an_iterator_ends_its_workers():
    process = next(iter(forked(Computed(lambda index: os.getpid()), batch_size=None)))
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_a_spawned_worker_that_cannot_start_is_reported_however_large_the_data(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import numpy, framework\n"
        "list(framework.data.DataLoader(numpy.ones(2**20), num_workers=1, multiprocessing_context='spawn'))"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert "worker 0 died (exit code 1)" in result.stderr


def test_workers_end_when_the_main_process_is_killed():
    script = (
        "import os, signal, numpy, framework\n"
        "rows = numpy.ones((8, 2**18))\n"
        "batches = iter(framework.data.DataLoader(rows, num_workers=2, multiprocessing_context='fork'))\n"
        "next(batches)\n"
        "os.kill(os.getpid(), signal.SIGKILL)"
    )
    # The workers hold the output pipes, so this returns only when they have ended too.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert result.returncode == -signal.SIGKILL
