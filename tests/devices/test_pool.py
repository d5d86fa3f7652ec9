"""The thread pool: the same bits at any count, and no hang among Python's threads and processes."""

import multiprocessing
import operator
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from benchmarks import workloads
from framework import math as M
from framework.devices import device, pool
from framework.kernels.cpu import driver
from tests.devices.scripts import output_of, start


@pytest.fixture(autouse=True)
def thread_count():
    before = fw.get_num_threads()
    yield
    fw.set_num_threads(before)


def step(image, weight, index):
    hidden = M.ReLU(M.Conv(image, weight, None, (1, 1), ((1, 1), (1, 1)), (1, 1), 1))
    rows = M.reshape(M.Normalize(hidden, None, None, 1e-5, (0, 2, 3))[0], (-(-hidden.numel() // 64), 64))
    summed = M.Scatter(fw.zeros(5, 64), index, rows, 0, "add")
    loss = M.Sum(M.SoftMax(rows) * rows) + M.Sum(M.Square(M.MatMul(rows.T, rows))) + M.Sum(M.CumSum(summed, 0))
    return loss, summed, M.Gaussian(fw.tensor([1, 2]), 0, 1, (50_001,), fw.float32), *fw.autograd.grad(loss, weight)


def arguments():
    random = np.random.default_rng(0)
    image, weight = (
        fw.tensor(random.normal(size=shape), dtype=fw.float32) for shape in [(16, 8, 16, 16), (32, 8, 3, 3)]
    )
    return image, weight.requires_grad_(), fw.tensor(random.integers(0, 5, (2048, 1)))


def bits(results):
    return [result.detach().numpy().tobytes() for result in results]


@pytest.mark.parametrize("compiled", [False, True])
def test_results_do_not_depend_on_the_count(compiled):
    found, kept = [], fw.compile(step) if compiled else step
    for count in (1, 2, 3, 7):
        fw.set_num_threads(count)
        found += [bits(kept(*arguments())), bits((fw.compile(step) if compiled else step)(*arguments()))]
    assert all(each == found[0] for each in found)
    assert any(thread.name == "fusegrad" for thread in threading.enumerate())


def test_the_size_of_a_slice_does_not_change_the_order_of_a_strided_sum():
    x, weight, found = fw.randn(320, 16), fw.randn(16, 2048), []
    for count in (1, 3, 8):
        fw.set_num_threads(count)
        found += bits([fw.compile(lambda x, weight: (x @ weight).tanh()[:, ::2].sum(1))(x, weight)])
    assert len(set(found)) == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_several_python_threads_share_the_pool(compiled):
    fw.set_num_threads(3)
    run = fw.compile(step) if compiled else step

    def work(scale):
        image, *rest = arguments()
        return bits(run(image + scale, *rest))

    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(work, [0.0, 1.0, 2.0, 3.0] * 5))
    assert together == [work(scale) for scale in (0.0, 1.0, 2.0, 3.0)] * 5


@pytest.mark.parametrize("compiled", [False, True])
def test_threads_train_at_once_as_they_do_alone(compiled):
    def prepare(seed):
        fw.manual_seed(seed)
        model, optimizer, arrays = workloads.tiny(fw, nn, F, optim, np.random.default_rng(seed), batch=512)
        train = fw.compile(workloads.step_of(model, optimizer, F), disable=not compiled)
        return lambda: bits([train(*map(fw.tensor, arrays)) for _ in range(12)] + [*model.parameters()])

    fw.set_num_threads(3)
    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(operator.call, [prepare(seed) for seed in range(4)]))
    assert together == [prepare(seed)() for seed in range(4)]


def test_threads_may_build_the_same_kernel_at_once():
    barrier = threading.Barrier(4)

    def work(value):
        barrier.wait()
        return M.Sum(M.Atan2(fw.full((41, 3), value, dtype=fw.float16), 0.0) > 0).item()

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, [1.0, -1.0, 2.0, -2.0])) == [True, False, True, False]


CHILDREN = """
import multiprocessing, sys
import framework as fw

largest = fw.compile(lambda x: (x @ x).max())

def work(size):
    fw.set_num_threads(2) if sys.argv[1] == "spawn" else None
    x = fw.ones(size, size)
    (result,) = {(x @ x).max().item(), *(largest(x).item() for _ in range(6))}  # a forked child inherits a replay
    return result

if __name__ == "__main__":
    fw.set_num_threads(3)
    first = work(256)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as children:
        print(first, children.map(work, [256, 300]), work(256))
"""


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_children_started_after_the_pool(method, tmp_path):
    (tmp_path / "children.py").write_text(CHILDREN)
    assert output_of(start(tmp_path / "children.py", method)) == "256.0 [256.0, 300.0] 256.0"


@pytest.mark.parametrize(("asked", "count"), [("3", 3), ("5,2", 5), ("99999", pool.MOST_THREADS)])
def test_the_count_follows_the_environment(monkeypatch, asked, count):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert pool.default_thread_count() == count


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5])
def test_a_bad_count_is_refused(count):
    with pytest.raises((RuntimeError, TypeError)):
        fw.set_num_threads(count)


@pytest.mark.parametrize("size", [1, 1 << 20], ids=["on the caller", "on the workers"])
def test_only_compiled_steps_that_write_state_flush_denormals(size):
    fw.set_num_threads(3)
    small, product = fw.full((size,), 1e-30), np.float32(1e-30) * np.float32(1e-10)
    for _ in range(3):
        assert not fw.compile(lambda x: x.mul_(1e-10))(small.clone()).numpy().any()
        for result in (small * 1e-10, small.clone().mul_(1e-10), fw.compile(lambda x: x * 1e-10)(small)):
            assert (result.numpy() == product).all()
        assert np.float32(1e-30) * np.float32(1e-10) == product > 0


def test_retired_workers_end():
    for count in (4, 2, 5, 3):
        fw.set_num_threads(count)
        assert (fw.ones(256, 256) @ fw.ones(256, 256)).max().item() == 256
    workers = [thread for thread in threading.enumerate() if thread.name == "fusegrad"]
    fw.set_num_threads(1)
    for thread in workers:
        thread.join(60)
    assert workers and not any(thread.is_alive() for thread in workers)


def test_threads_that_open_a_device_at_once_get_the_same_context(monkeypatch):
    barrier = threading.Barrier(2)
    monkeypatch.setattr(device, "_contexts", {})
    monkeypatch.setattr("framework.devices.opencl.open_context", lambda _: [barrier.wait(60)])
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(lambda _: fw.device("opencl:999").ctx, range(2))
    assert first is second


def test_workers_sleep_between_programs_and_never_during_one():
    fw.set_num_threads(2)
    workers = pool.current_pool()
    workers.state[driver.OWNED] = 1  # as the driver sets it for a segment
    try:
        workers.wake()
        time.sleep(0.1)
        assert not workers.sleepers
    finally:
        workers.state[driver.OWNED] = 0
    deadline = time.monotonic() + 60
    while not workers.sleepers and time.monotonic() < deadline:
        time.sleep(0.01)
    assert workers.sleepers
