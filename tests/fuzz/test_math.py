"""Every math function on Tensors, with odd shapes, strides, types, attributes and aliasing: right, or refused."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import event, note

import framework as fw
from framework.math.views import flip
from tests.fuzz import calls
from tests.fuzz.calls import Memories, attempt
from tests.math.checks import written_operands
from tests.math.samples import SAMPLES


def check_gradients(sample, operands, results):
    """Along one random direction, against differences of the reference, wherever that has no kink."""
    normal = np.random.default_rng(0).normal
    weights = {at: normal(size=x.shape) for at, x in enumerate(results) if x.requires_grad}
    leaves = {at: x for at, x in enumerate(operands) if isinstance(x, fw.Tensor) and x.requires_grad}
    if not weights:
        return
    seeds = [fw.tensor(weight, dtype=results[at].dtype, device=results[at].device) for at, weight in weights.items()]
    grads = fw.autograd.grad([results[at] for at in weights], list(leaves.values()), seeds, materialize_grads=True)
    assert [(x.shape, x.dtype) for x in grads] == [(x.shape, x.dtype) for x in leaves.values()]
    if any(x.dtype not in (fw.float32, fw.float64) for x in [*leaves.values(), *seeds]):
        return
    directions, wide = {at: normal(size=x.shape) for at, x in leaves.items()}, calls.wide_operands(sample)
    losses = []
    for step in (-1e-6, 0, 1e-6):
        moved = [np.asarray(x + step * directions[at]) if at in leaves else x for at, x in enumerate(wide)]
        if (found := calls.reference(sample, moved)) is None:
            return
        losses.append(sum((found[at] * weight).sum() for at, weight in weights.items()))
    terms = np.concatenate([(x.cpu().numpy() * way).ravel() for x, way in zip(grads, directions.values(), strict=True)])
    (left, right), scale = np.diff(losses) / 1e-6, abs(np.nan_to_num(terms)).sum() + 1
    if abs(left - right) < 1e-4 * abs(left) and abs(losses[1]) < 1e4:
        event("differentiated")
        assert abs(terms.sum() - left) < 1e-3 * scale


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@calls.walk(cpu=6, opencl=1)
def test_a_call_is_right_or_refused(names, device, chance):
    (sample, valid), memories = calls.some_call(chance, names), Memories(device)
    operands, written = list(map(memories.tensor, sample.operands)), written_operands(sample)
    mode = chance.choice(["eager", "compiled", "eager" if written else "tracked"])
    note(mode)
    for x in operands if mode == "tracked" else ():
        if isinstance(x, fw.Tensor) and x.is_floating_point():
            x.requires_grad_()
    with attempt() as outcome:
        results = fw.compile(lambda: sample.call(operands, device), disable=mode != "compiled")()
    if outcome.error:
        assert not valid, outcome.error
        memories.assert_unchanged()
        return
    calls.assert_right(sample, results or [operands[at] for at in written], squeezed=not results)
    memories.assert_unchanged(except_for=calls.changed_by(sample))
    if mode == "tracked":
        check_gradients(sample, operands, results)


@calls.walk(cpu=2)
def test_a_huge_size_is_refused_unless_there_is_nothing_to_do(names, device, chance):
    sample, (huge, empty) = calls.some_sample(chance, names), chance.sample(calls.FACTORS[:3], 2)
    shapes, sizes = calls.rescaled(sample, {huge: 2**40, empty: chance.choice([0, empty])})
    if not sample.function.is_elementwise and any(math.prod(shape) >= 2**40 for shape in shapes.values()):
        return  # a reduction would rightly take hours
    note(f"{sample.name}{shapes}")
    sample, operands = replace(sample, attributes=sample.attributes | sizes), sample.tensors(device)
    with attempt():
        for at, shape in shapes.items():
            operands[at] = operands[at].new_zeros([min(size, 1) for size in shape]).expand(shape)
        results = sample.call(operands, device)
        assert all(x.numel() < 2**40 or 0 in x.stride() for x in results)


@pytest.mark.parametrize("name", ["GRU", "LSTM", "RNN"])
def test_recurrent_weights_may_run_backwards(name):
    (sample,) = [sample for sample in SAMPLES if sample.name == name]
    operands, at = sample.tensors("cpu"), sample.function.operands.index("w_hh")
    operands[at] = flip(operands[at].T.flip(0).contiguous(), 0).T
    np.testing.assert_allclose(sample.call(operands, "cpu")[0].numpy(), sample.expected()[0], atol=1e-5)
