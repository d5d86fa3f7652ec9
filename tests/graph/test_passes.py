"""Each pass of the compiler, before and after."""

from dataclasses import replace

import numpy as np
import pytest

import framework as fw
from framework import math as M
from framework.devices.launch import HostStep
from framework.graph.fuse import fuse
from framework.graph.lower import Lowering
from framework.graph.memory import plan_memory
from framework.graph.simplify import simplify
from framework.graph.statements import Buffer
from tests.graph.programs import algorithms, program_of, record


def lowered(function, *args):
    return Lowering(*record(function, *args)).nodes


def kinds(function, *args):
    return [algorithm.kind for algorithm in algorithms(program_of(function, *args))]


def test_lowering_opens_composites_and_makes_nothing_of_views():
    x = fw.ones(8, 8)
    assert len(record(M.SoftMax, x)[1].entries) == 1 < len(lowered(M.SoftMax, x))
    assert len(lowered(lambda x: M.Exp(x.T[1:].reshape(7, 2, 4)), x)) == 1


def test_lowering_writes_state_once_and_last():
    def step(x, y):
        x += 1
        x *= 2
        return y + x

    writes = [any(buffer.state for buffer in node.writes) for node in lowered(step, fw.ones(9), fw.ones(9))]
    assert writes[-1] and not any(writes[:-1])


def test_computed_indices_are_checked_before_state_is_written():
    def step(x, index):
        x += 1
        M.check_range(index + 1, 0, 9, IndexError, "{}")

    plan = program_of(step, fw.ones(9), fw.tensor([1, 2])).plan
    (check,) = [at for at, each in enumerate(plan.steps) if isinstance(each, HostStep)]
    assert check < plan.first_write < len(plan.steps)


def test_simplifying_drops_what_nobody_reads():
    before = lowered(lambda x: [M.MatMul(x, x), M.Exp(x)][1], fw.ones(32, 32))
    assert len(before) > 1 and [node.names for node in simplify(before)] == [("Exp",)]


def test_simplifying_inlines_a_chain():
    before = lowered(lambda x: M.Sum(M.Tanh(x * x + x)), fw.ones(99))
    assert (len(before), len(simplify(before))) == (4, 1)


def test_simplifying_does_not_repeat_costly_work_for_each_use():
    assert len(simplify(lowered(lambda x, row: x * M.Exp(row), fw.ones(99, 99), fw.ones(99)))) == 2


def test_pieces_are_computed_straight_into_their_joined_place():
    program = program_of(lambda x: M.Concat([M.MatMul(x, x), M.MatMul(x.T, x)], 0), fw.ones(32, 32))
    assert ([each.kind for each in algorithms(program)], program.plan.arena_bytes) == (["contract"] * 2, 0)


def test_fusing_joins_the_stages_of_a_row():
    before = simplify(lowered(M.SoftMax, fw.ones(64, 99)))
    assert len(before) >= 3 and len(fuse(before)) == 1


def test_fusing_joins_readers_of_one_input():
    before = simplify(lowered(lambda x: (M.Exp(x), M.Log(x)), fw.ones(64, 99)))
    assert (len(before), len(fuse(before))) == (2, 1)


def test_a_product_takes_what_follows_as_its_epilogue():
    assert kinds(lambda x, bias: M.ReLU(M.MatMul(x, x) + bias), fw.ones(32, 32), fw.ones(32)) == ["contract"]


def test_an_operand_is_rearranged_only_where_vectors_need_it():
    a, b = fw.ones(48, 48), fw.ones(48, 48)
    assert kinds(M.MatMul, a, b) == kinds(M.MatMul, a.T, b) == ["contract"]
    assert kinds(M.MatMul, a, b.T) == ["map", "contract"]


def test_an_update_needs_no_memory_of_its_own():
    def step(param, grad, velocity):
        M.SGDUpdate(param, grad, None, velocity, 0.1, 0.9, 0.0, None, False, False)

    assert program_of(step, *(fw.ones(10_000) for _ in range(3))).plan.arena_bytes < 1000


def test_the_arena_does_not_grow_with_the_length_of_a_chain():
    def chain(x, length):
        for _ in range(length):
            x = M.CumSum(M.CumSum(x, 0), 1)
        return x

    short, long = (program_of(chain, fw.ones(64, 64), length).plan.arena_bytes for length in (2, 10))
    assert 0 < short == long


@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_live_together_lie_apart(seed):
    random = np.random.default_rng(seed)
    buffers = [Buffer(fw.float32, int(size)) for size in random.choice([0, 1, 100, 1024, 5000], 40)]
    uses = [[buffers[at] for at in (step + random.integers(-4, 5, 3)).clip(0, 39)] for step in range(40)]
    offsets, size = plan_memory(uses)
    for step in range(40):
        alive = set().union(*uses[: step + 1]) & set().union(*uses[step:])
        ends = [end for b in sorted(alive, key=offsets.get) if b.size for end in (offsets[b], offsets[b] + 4 * b.size)]
        assert [0, *ends, size] == sorted([0, *ends, size])
    assert size < 4 * sum(buffer.size for buffer in offsets)


def test_slicing_keeps_what_neighbours_pass_on_out_of_the_arena(monkeypatch):
    def layers(x, weight):
        return M.MatMul(M.SoftMax(M.MatMul(x, weight)), weight)

    x, weight = fw.ones(8192, 64), fw.ones(64, 64)
    after = program_of(layers, x, weight).plan
    monkeypatch.setattr(x.device.ctx, "traits", replace(x.device.ctx.traits, cache_bytes=0))
    before = program_of(layers, x, weight).plan
    assert not any(phase.slices for phase in before.steps) and any(phase.slices for phase in after.steps)
    assert after.arena_bytes + after.thread_bytes < before.arena_bytes / 2


def test_a_kernel_that_cannot_be_sliced_does_not_part_its_neighbours():
    def layers(x, weight):
        hidden = M.MatMul(x, weight)
        return M.CumSum(M.Exp(weight), 0), M.SoftMax(hidden)

    plan = program_of(layers, fw.ones(8192, 64), fw.ones(64, 64)).plan
    assert plan.arena_bytes < 8192 * 64


def test_a_large_3x3_convolution_needs_under_half_of_its_products():
    program = program_of(M.Conv, fw.ones(16, 32, 16, 16), fw.ones(32, 32, 3, 3), None, (1, 1), ((1, 1),) * 2, (1, 1), 1)
    launches = [(phase.slices or 1, launch.algorithm) for phase in program.plan.steps for launch in phase.launches]
    products = sum(count * np.prod(each.extents) for count, each in launches if each.kind == "contract")
    assert 0 < products < 16 * 32 * 16 * 16 * 32 * 9 / 2


def test_a_recurrence_is_not_unrolled():
    def recur(x, h, weight):
        return M.RNN(x, h, weight, weight, None, None, None, False, "tanh")

    counts = [len(lowered(recur, fw.ones(times, 4, 16), fw.ones(4, 16), fw.ones(16, 16))) for times in (3, 50)]
    assert counts[0] == counts[1]
