"""Every math function on Blobs, with odd operands and outputs: it fills its outputs rightly, or writes nothing."""

from dataclasses import replace

import numpy as np
from hypothesis import note

import framework as fw
from framework import dtypes
from framework.devices import Blob
from framework.math.operand import wrap
from tests.fuzz import calls
from tests.fuzz.calls import Memories, Placed, attempt, sometimes
from tests.math.checks import call_on_blobs, offered, written_operands
from tests.math.samples import SAMPLES


def results_of(sample, device):
    """Those of the form on Tensors, or those of the plain sample if it refuses."""
    with attempt():
        return offered(sample, sample.call(list(map(Memories(device).tensor, sample.operands)), device))
    sample = next(each for each in SAMPLES if each.name == sample.name)
    return offered(sample, sample.call(sample.tensors(device), device))


def wrong_output(chance, out, others):
    """One of another shape or type, one that overlaps itself, or one on memory that is taken."""
    shape = chance.choice([out.shape, (*out.shape, 2), out.shape[::-1], out.shape[1:], (0,)])
    array = np.zeros(shape[:32], chance.choice([out.memory.dtype, chance.choice(calls.DTYPES).numpy]))
    taken = [x for x in others if isinstance(x, Placed)]
    return calls.alias(chance, chance.choice(taken)) if sometimes(chance, 6) else calls.placed(chance, array)


def moved_outside(chance, blob):
    low, high = blob.layout.reach
    past_the_end = blob.storage.nbytes // blob.layout.itemsize - high + 1
    return wrap(Blob(blob.storage, blob.layout, chance.choice([-low - 1, past_the_end, 2**64])))


def is_wild(sample):
    """Whether an index lies outside its axis. Only the form on Tensors may clamp it."""
    if sample.name not in ("Gather", "Scatter", "ScatterInto", "Take"):
        return False
    x, index = (np.asarray(getattr(x, "values", x)) for x in sample.operands[:2])
    return ((index < 0) | (index >= x.shape[sample.attributes["axis"]])).any()


@calls.walk(cpu=3, opencl=0)
def test_a_call_is_right_or_writes_nothing(names, device, chance):
    (sample, valid), memories = calls.some_call(chance, names), Memories(device)
    results, first = results_of(sample, device), "state" in sample.function.operands  # a state is no argument here
    if first and not isinstance(sample.operands[0], Placed):
        return
    if any(x.numel() > calls.MOST_ELEMENTS or max(x.shape, default=0) > calls.MOST_ELEMENTS for x in results):
        return
    outs = [calls.placed(chance, np.zeros(x.shape, x.dtype.numpy), apart=True) for x in results]
    if outs and sometimes(chance, 3):
        at, valid = chance.randrange(len(outs)), False
        outs[at] = wrong_output(chance, outs[at], [*sample.operands[first:], *outs])
    told = {"shape": outs[0].shape, "dtype": dtypes.from_numpy(outs[0].memory.dtype)} if outs else {}
    sample = replace(sample, attributes={key: told.get(key, value) for key, value in sample.attributes.items()})
    tensors, count = list(map(memories.tensor, [*sample.operands, *outs])), len(sample.operands)
    fault = chance.choice([None] * 12 + ["num", "outside"])
    note(f"into {outs}, with the fault {fault}")
    if fault == "outside":
        places = [at for at, x in enumerate(tensors) if at >= first and isinstance(x, fw.Tensor) and x.numel()]
        if not places:
            return
        at = chance.choice(places)
        tensors[at] = moved_outside(chance, tensors[at].blob)
    with attempt() as outcome:
        call_on_blobs(sample, tensors[:count], tensors[count:], device, miscount=fault == "num")
    if outcome.error:
        assert fault or not valid, outcome.error
        memories.assert_unchanged()
        return
    assert not fault and not is_wild(sample)
    calls.assert_right(sample, tensors[count:] or [tensors[at] for at in written_operands(sample)], squeezed=True)
    memories.assert_unchanged(except_for=[*outs, *calls.changed_by(sample)])
