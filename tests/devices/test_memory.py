"""Layouts, and the allocator."""

import gc
import sys
import weakref

import numpy as np
import pytest

import framework as fw
from framework.devices import Layout, native
from framework.devices.cpu import CPUContext

CPU = fw.device("cpu")


@pytest.mark.parametrize("run", [lambda function: function, fw.compile], ids=["eager", "compiled"])
def test_too_large_an_allocation_is_an_error_that_leaves_all_else_working(run):
    def grow(x, count):
        return x.expand(count) + 1

    step = run(grow)
    with pytest.raises(MemoryError, match="cpu is out of memory"):
        step(fw.ones(1), 2**55)
    assert step(fw.ones(1), 2).tolist() == [2, 2]


@pytest.mark.parametrize("shape", [(2**40, 2**40), (-1,), (1,) * 33])
def test_an_impossible_shape_is_refused(shape):
    with pytest.raises(RuntimeError):
        Layout(CPU.ctx, fw.float32, shape)


def test_blocks_are_aligned_and_reused_only_once_freed():
    ctx = CPUContext(CPU)
    layout = Layout(ctx, fw.float32, (1000,))
    first, second = ctx.empty(layout), ctx.empty(layout)
    address = first.storage.ptr
    assert address % 64 == 0 and abs(address - second.storage.ptr) >= 4000
    del first
    assert ctx.empty(layout).storage.ptr == address


@pytest.mark.parametrize(("unit", "count"), [(1 << 20, 1), (1 << 7, 1000)], ids=["large", "many small"])
def test_growing_sizes_do_not_pile_up(monkeypatch, unit, count):
    ctx, held = CPUContext(CPU), {}

    class Block:
        def __init__(self, nbytes):
            held[id(self)] = nbytes

        def __del__(self):
            del held[id(self)]

    monkeypatch.setattr(ctx, "reserve", lambda nbytes: (Block(nbytes), 64))
    for units in range(1, 1000, 7):
        [ctx.empty(Layout(ctx, fw.uint8, (units * unit,))) for _ in range(count)]
    assert sum(held.values()) < 2 * 1000 * unit * count


def test_kernels_are_unloaded_with_the_last_program_that_uses_them(monkeypatch):
    monkeypatch.setattr(native, "LIBRARY_KERNELS", 1)
    steps, libraries = [fw.compile(lambda x: x.cosh().atan()) for _ in range(3)], []
    for size, step in enumerate(steps, 71):
        step(fw.tensor(np.zeros(size)))
        libraries.append(weakref.ref(native._Library.latest))
    del steps[0]
    gc.collect()
    assert [library() is None for library in libraries] == [True, False, False]
    np.testing.assert_allclose(steps[0](fw.tensor(np.zeros(72))).numpy(), np.pi / 4)


def test_no_python_runs_when_memory_is_freed():
    """Python swallows a Ctrl-C that arrives in a finalizer."""
    tensor, events = fw.ones(3), []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    del tensor
    sys.setprofile(None)
    assert "call" not in events


def test_an_array_keeps_its_tensors_memory():
    array = (fw.ones(100) * 3).numpy()
    others = [fw.zeros(100) for _ in range(10)]
    assert (array == 3).all() and not any(np.shares_memory(array, other.numpy()) for other in others)


def test_reach_and_overlap_agree_with_the_offsets():
    random = np.random.default_rng(0)
    for _ in range(300):
        shape, strides = random.integers(1, 4, 3), random.integers(-6, 7, 3)
        offsets = [np.dot(place, strides) for place in np.ndindex(*shape)]
        layout = Layout(CPU.ctx, fw.float32, shape, strides)
        assert layout.reach == (min(offsets), max(offsets) + 1)
        assert layout.overlaps_itself or len(set(offsets)) == len(offsets)
