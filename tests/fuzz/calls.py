"""Calls of math functions that stray from their samples, and the judge of what comes of them."""

import dis
import math
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import event, given, note
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import framework as fw
from framework import dtypes
from framework import math as M
from tests.fuzz import guards
from tests.fuzz.conftest import asked
from tests.math.checks import TOLERANCES, written_operands
from tests.math.references import UnspecifiedError
from tests.math.samples import SAMPLES, real

NAMES = sorted({sample.name for sample in SAMPLES})
DTYPES = list(dtypes.BY_NAME.values())
FACTORS = (4, 2, 3, 5, 7)  # of the samples' sizes
SIZES = [0, 1, 1, 2, 3, 4, 7, 16, 17, 33, 70, 257, 4100]
ODD_NUMBERS = [-1, 0, 1, 2, 3, 5, -3, 33, 2**45, -(2**45), 2**63, -(2**70)]
JUNK = [None, "add", 1.5, True, (), (0,), ((1, 1),), {}, math.nan]
MOST_ELEMENTS = 40_000
FILLER = 77  # between an operand's elements
REFUSALS = (TypeError, ValueError, RuntimeError, IndexError, OverflowError, MemoryError)


# Those that treat NaN and the infinities as NumPy does. tests/math/test_accuracy.py has the elementwise ones.
TAKE_ANY_FLOAT = """Amax Amin ArgMax ArgMin ArgSort Asum Concat Contract CountNonzero CumProd CumSum Dot Gather Linear
LogSumExp MatMul Max Mean Min Pad Prod RowMax Scatter SoftMax Sum SumPool Take Transform Variance VectorNorm""".split()


def _large(name, *shapes, **attributes):
    """A sample of a size at which other kernels take over: Winograd's, slices of the batch, packed panels."""
    sample = next(sample for sample in SAMPLES if sample.name == name)
    operands = (*(real(*shape) for shape in shapes), *sample.operands[len(shapes) :])
    return replace(sample, operands=operands, attributes=sample.attributes | attributes)


_THREE_BY_THREE = {"stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": 1}
LARGE = [
    _large("Attention", (5, 2, 67, 16), (5, 2, 71, 16), (5, 2, 71, 16), (67, 71)),
    _large("Conv", (2, 16, 23, 29), (17, 16, 3, 3), (17,), **_THREE_BY_THREE),
    _large("ConvTranspose", (2, 16, 23, 29), (16, 17, 3, 3), (17,), **_THREE_BY_THREE, size=(23, 29)),
    _large("ConvWeightGradient", (2, 16, 23, 29), (2, 17, 23, 29), **_THREE_BY_THREE, kernel=(3, 3)),
    _large("Linear", (67, 257), (131, 257), (131,)),
    _large("MatMul", (3, 2053), (2053, 5)),
    _large("MaxPool", (5, 17, 19, 23)),
    _large("Normalize", (67, 3, 131), (3, 1), (3, 1), axes=(0, 2)),
    _large("Sum", (131, 3, 97)),
]


@dataclass(eq=False)
class Placed:
    """An operand: `memory`, and a window on it."""

    memory: np.ndarray
    shape: tuple
    strides: tuple
    offset: int

    def window(self, memory):
        return as_strided(memory[self.offset :], self.shape, [step * memory.itemsize for step in self.strides])

    @property
    def values(self):
        return self.window(self.memory)

    def __repr__(self):
        shown = self.values.tolist() if self.values.size < 30 else "..."
        return f"{self.memory.dtype}{self.shape} by {self.strides} from {self.offset}: {shown}"


def placed(chance, array, plain=False, apart=False):
    """The array under any strides. Unless they are `apart`, its elements may share memory, and so their values."""
    kind = "plain" if plain else chance.choice(["plain", "gaps", "gaps", *["shared"] * (not apart)])
    strides, reach = [0] * array.ndim, 1
    for axis in range(array.ndim)[::-1] if kind == "plain" else chance.sample(range(array.ndim), array.ndim):
        choices = {"plain": [reach], "gaps": [reach, reach, 2 * reach, -reach, reach + 1], "shared": [0, reach, 1]}
        strides[axis] = chance.choice(choices[kind if array.shape[axis] > 1 else "plain"])
        reach += abs(strides[axis]) * max(array.shape[axis] - 1, 0)
    lead = 0 if kind == "plain" else chance.choice([0, 1, 5])
    first = lead + sum(-step * (extent - 1) for step, extent in zip(strides, array.shape, strict=True) if step < 0)
    result = Placed(np.full(lead + reach, FILLER).astype(array.dtype), array.shape, tuple(strides), first)
    result.values[...] = array
    return result


def converted(array, dtype):
    """Sixteenths are exact in every floating-point type, so that no rounding moves a comparison."""
    array = np.asarray(np.round(array * 16) / 16 if array.dtype.kind == "f" else array)
    array = array if dtype.is_floating_point else np.nan_to_num(array, posinf=9, neginf=-9)
    return np.asarray(abs(array) if dtype is fw.uint8 else array).astype(dtype.numpy)


def _arrays(sample):
    names = sample.function.operands * len(sample.operands)
    return [at for at, x in enumerate(sample.operands) if isinstance(x, np.ndarray) and names[at] != "state"]


def _with_operands(sample, changes):
    return replace(sample, operands=tuple(changes.get(at, x) for at, x in enumerate(sample.operands)))


def _refilled(chance, array, shape):
    """Another shape, with values from the same domain."""
    numbers = np.random.default_rng(chance.getrandbits(32))
    return np.asarray(numbers.choice(array.ravel() if array.size else np.zeros(1, array.dtype), shape))


def rescaled(sample, factors):
    """New shapes for the operands, and for the attributes that are shapes. Each factor of a size becomes another, the
    same one everywhere, so that most calls stay valid."""

    def new(size):
        factor = next((factor for factor in FACTORS if size > 1 and size % factor == 0), None)
        return size if factor is None else factors.get(factor, factor) * new(size // factor)

    sizes = {key: x for key, x in sample.attributes.items() if key in ("shape", "size") and isinstance(x, tuple)}
    shapes = {at: sample.operands[at].shape for at in _arrays(sample)}
    return ({key: tuple(map(new, shape)) for key, shape in found.items()} for found in (shapes, sizes))


def resized(chance, sample):
    shapes, sizes = rescaled(sample, {factor: chance.choice([factor, chance.choice(SIZES)]) for factor in FACTORS})
    if max(math.prod(max(n, 1) for n in shape) for shape in [(), *shapes.values(), *sizes.values()]) > MOST_ELEMENTS:
        return resized(chance, sample)
    changes = {at: _refilled(chance, sample.operands[at], shape) for at, shape in shapes.items()}
    for at, x in changes.items():
        if sample.name == "SearchSorted" and at == 0:
            x.sort()
        elif x.dtype.kind == "i" and at and not sample.function.is_elementwise:  # an index
            high = chance.choice(changes[0].shape) or 1
            changes[at] = _refilled(chance, np.arange(high), x.shape)
    return replace(_with_operands(sample, changes), attributes=sample.attributes | sizes)


def with_more_axes(chance, sample):
    lead = (chance.randint(0, 2), *[1] * chance.choice([0, 2, 26, 28]))
    changes = {at: _refilled(chance, sample.operands[at], lead + sample.operands[at].shape) for at in _arrays(sample)}
    moved = {key: found + len(lead) for key, found in sample.attributes.items() if key == "axis"}
    moved |= {
        key: tuple(np.add(found, len(lead)).tolist()) for key, found in sample.attributes.items() if key == "axes"
    }
    changes = {at: x for at, x in changes.items() if sample.operands[at].ndim and x.ndim <= 32}
    return replace(_with_operands(sample, changes), attributes=sample.attributes | moved)


def with_another_operand(chance, sample):
    if not (places := _arrays(sample)):
        return sample
    at = chance.choice(places)
    old = sample.operands[at]
    near = tuple(chance.choice([extent, extent, 1, 0, extent + 1]) for extent in old.shape)
    shape = chance.choice([near, near, old.shape[1:], tuple(chance.choices(range(5), k=chance.randint(0, 4)))])
    return _with_operands(sample, {at: _refilled(chance, old, shape)})


def with_wild_indices(chance, sample):
    wild = np.array([0, 1, chance.choice([-1, 4, 2**31, 2**32 + 1, -(2**63), 2**63 - 1])])
    places = [at for at in _arrays(sample) if sample.operands[at].dtype.kind == "i"]
    return _with_operands(sample, {at: _refilled(chance, wild, sample.operands[at].shape) for at in places})


def with_special_values(chance, sample):
    if sample.name not in TAKE_ANY_FLOAT:
        return sample
    x, special = sample.operands[0], chance.choices([math.nan, math.inf, -math.inf], k=2)
    return _with_operands(sample, {0: _refilled(chance, np.array([*special, *x.ravel()[:8]]), x.shape)})


def _varied(chance, value):
    if isinstance(value, tuple) and value:
        at = chance.randrange(len(value))
        changed = [(_varied(chance, value[at]),)] * 4 + [(), (value[at],) * 2]
        return (*value[:at], *chance.choice(changed), *value[at + 1 :])
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return chance.choice("set add max min mean sum none relu tanh prod".split())
    return chance.choice(DTYPES if isinstance(value, fw.dtype) else [*range(4), *ODD_NUMBERS])


def with_another_attribute(chance, sample):
    if not sample.attributes:
        return sample
    key = chance.choice(list(sample.attributes))
    return replace(sample, attributes=sample.attributes | {key: _varied(chance, sample.attributes[key])})


def with_junk(chance, sample):
    """Something of another kind in the place of one argument."""
    place = chance.choice([*range(len(sample.operands)), *sample.attributes])
    if isinstance(place, str):
        return replace(sample, attributes=sample.attributes | {place: chance.choice(JUNK)})
    return _with_operands(sample, {place: chance.choice([None, None, 2, 0.5, True, "x", [1.0], 1j])})


# In the order in which they can follow each other, with the chance of each in tenths.
CHANGES = {
    resized: 5,
    with_more_axes: 1,
    with_wild_indices: 1,
    with_special_values: 2,
    with_another_operand: 2,
    with_another_attribute: 3,
    with_junk: 1,
}


def sometimes(chance, tenths):
    return chance.randrange(10) < tenths


def walk(**quick):
    """Run a test on each function in a long search, and otherwise on this many mixed groups for each device."""
    cases = [
        pytest.param(device, names, id=f"{device}-{names[0]}")
        for device, count in quick.items()
        for names in ([[name] for name in NAMES] if asked else [NAMES[start::count] for start in range(count)])
    ]
    each = pytest.mark.parametrize(("device", "names"), cases, indirect=["device"])
    # Hypothesis picks only the seed. Left to make every choice, it spends most examples on near copies of a few.
    return lambda test: each(given(chance=st.randoms(use_true_random=True))(test))


def some_sample(chance, names):
    return chance.choice([sample for sample in SAMPLES + LARGE if sample.name in names])


def some_call(chance, names):
    """A sample whose arrays are Placed, and whether it is as valid as the one that it came from."""
    sample = original = some_sample(chance, names)
    for change, tenths in CHANGES.items():
        sample = change(chance, sample) if sometimes(chance, tenths) else sample
    valid, usual = sample is original, chance.choice([fw.float32, fw.float64, fw.float16, fw.bfloat16])
    valid &= "dtype" not in sample.attributes or usual is fw.float32
    retyped = sometimes(chance, 2)
    usual, operands, written = chance.choice(DTYPES) if retyped else usual, {}, written_operands(sample)
    for at, x in enumerate(sample.operands):
        if isinstance(x, np.ndarray):
            dtype = usual if x.dtype.kind == "f" else dtypes.from_numpy(x.dtype)
            dtype = chance.choice(DTYPES) if retyped and sometimes(chance, 3) else dtype
            plain = sample.name == "AsStrided" or (sample.name == "Reshape" and valid)
            apart = valid and (at in written or at not in _arrays(sample))
            operands[at] = placed(chance, converted(x, dtype), plain, apart)
    if len(operands) > 1 and sometimes(chance, 2):
        first, second = chance.sample(list(operands), 2)
        operands[second], valid = alias(chance, operands[first]), False
    sample = _with_operands(sample, operands)
    note(f"{sample.name}{sample.operands} {sample.attributes}")
    return sample, valid and not retyped


def alias(chance, x):
    """The same window, or another on the same memory."""
    last = x.offset + sum(step * max(extent - 1, 0) for step, extent in zip(x.strides, x.shape, strict=True))
    backwards = replace(x, strides=tuple(-step for step in x.strides), offset=last)
    return chance.choice([x, backwards, replace(x, shape=x.shape[::-1], strides=x.strides[::-1])])


class Memories:
    """Puts Placed arrays on a device, and sees what has become of them."""

    def __init__(self, device):
        self.device, self.uploaded = device, {}

    def tensor(self, x):
        if not isinstance(x, Placed):
            return x
        if id(x.memory) not in self.uploaded:
            self.uploaded[id(x.memory)] = x.memory, M.upload(x.memory, self.device)
        return M.detach(M.AsStrided(self.uploaded[id(x.memory)][1], x.shape, x.strides, x.offset))

    def assert_unchanged(self, except_for=()):
        for before, tensor in self.uploaded.values():
            after = np.array(M.download(tensor))
            for x in except_for:
                if isinstance(x, Placed) and x.memory is before:
                    x.window(after)[...] = x.values
            assert after.tobytes() == before.tobytes(), "memory outside the outputs has changed"


def changed_by(sample):
    """The operands that a call may write."""
    names = enumerate(sample.function.operands)
    return [sample.operands[at] for at, name in names if name == "state" or at in written_operands(sample)]


class Outcome:
    error = None


@contextmanager
def attempt():
    """Swallow an exception only if the framework meant to raise it. Those that slip out of its workings say nothing."""
    outcome = Outcome()
    try:
        yield outcome
    except REFUSALS as error:
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code = last.tb_frame.f_code
        if dis.opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS" or "site-packages" in code.co_filename:
            raise
        outcome.error = error
    event("refused" if outcome.error else "computed")
    guards.check()


def wide_operands(sample):
    """The operands as the references take them: indices in int64, and all other numbers in float64."""
    kinds = next(each for each in SAMPLES if each.name == sample.name).operands

    def wide(x, like):
        x = np.array(x.values if isinstance(x, Placed) else x)
        is_whole = x.dtype.kind in "biu" and isinstance(like, np.ndarray) and like.dtype.kind != "f"
        return x.astype(int if is_whole else float)

    return [None if x is None else wide(x, like) for x, like in zip(sample.operands, kinds, strict=True)]


def reference(sample, operands):
    """What NumPy makes of a call, or None where nothing is promised or the job is too large for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return replace(sample, operands=operands).expected()
    except (UnspecifiedError, MemoryError):
        return None


def _mixes_types(sample):
    pairs = zip(sample.operands, wide_operands(sample), strict=True)
    return len({x.memory.dtype for x, wide in pairs if isinstance(x, Placed) and wide.dtype.kind == "f"}) > 1


def assert_right(sample, results, squeezed=False):
    """`results` are tensors or Nones. If `squeezed`, their axes of size 1 may differ from the reference's."""
    written = [x.memory for at, x in enumerate(sample.operands) if at in written_operands(sample) and x is not None]
    if len(set(map(id, written))) < len(written) or (expected := reference(sample, wide_operands(sample))) is None:
        return
    types = [dtypes.from_numpy(x.memory.dtype) for x in sample.operands if isinstance(x, Placed)]
    for result, wanted in zip(results, expected, strict=False):
        if result is None:
            continue
        found, wanted = M.download(result), np.asarray(wanted)
        found, wanted = (found.squeeze(), wanted.squeeze()) if squeezed else (found, wanted)
        assert found.shape == wanted.shape
        if sample.name == "Empty" or not 0 < found.size < guards.MOST_BYTES:  # a view may be of any size
            continue
        with warnings.catch_warnings(action="ignore"):
            if result.is_floating_point():
                tolerance = 8 * max(TOLERANCES.get(dtype, TOLERANCES[fw.float32]) for dtype in [result.dtype, *types])
                wanted = wanted.astype(found.dtype).astype(float)
                scale = abs(wanted[np.isfinite(wanted)]).max(initial=1)
                np.testing.assert_allclose(found.astype(float), wanted, rtol=tolerance, atol=tolerance * scale)
            elif sample.function.is_elementwise or not _mixes_types(sample):  # or else it matters when a value wraps
                exact = (abs(wanted) < 2**53) | (wanted.dtype.kind != "f")
                wanted = wanted != 0 if result.dtype is fw.bool else wanted.astype(np.int64).astype(found.dtype)
                np.testing.assert_array_equal(found[exact], wanted[exact])
        event("compared")
