"""The checks that a sample must pass on a device."""

from dataclasses import replace

import numpy as np

import framework as fw
from framework import math as M
from framework.math import glossary

TOLERANCES = {fw.float16: 2**-9, fw.bfloat16: 2**-6, fw.float32: 1e-5, fw.float64: 1e-12}


def values(x):
    x = x.detach().cpu()
    return (x.float() if x.dtype is fw.bfloat16 else x).numpy()


def _entry(sample):
    return fw.Registry.get("math").find(sample.name)


def written_operands(sample):
    """The positions of the operands that an in-place function writes."""
    names = {each.source for each in _entry(sample).body.arguments if each.name.startswith("out")}
    return [at for at, name in enumerate(sample.function.operands) if name in names]


def _changed(sample, operands):
    return [operands[at] for at in written_operands(sample)]


def _assert_matches(found, sample):
    expected = sample.expected()
    assert len(found) >= len(expected)
    for result, wanted in zip(found, expected, strict=False):
        assert result.shape == np.shape(wanted)
        if result.dtype.is_floating_point:
            tolerance = TOLERANCES[result.dtype]
            np.testing.assert_allclose(values(result), wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(values(result), wanted)


def check_values(sample, device, dtype=fw.float32):
    operands = sample.tensors(device, dtype)
    _assert_matches(sample.call(operands, device) or _changed(sample, operands), sample)


def _scattered(x):
    """The same values with gaps between them, the axes in the opposite order, and the first one backwards."""
    if not isinstance(x, fw.Tensor) or not x.ndim or not x.numel():
        return x
    memory = x.new_zeros(*reversed(x.shape), 3)[..., 1].permute(*reversed(range(x.ndim)))
    return M.Slice(memory, 0, len(x) - 1, len(x), -1).copy_(x)


def check_strided(sample, device):
    operands = [_scattered(x) for x in sample.tensors(device)]
    _assert_matches(sample.call(operands, device) or _changed(sample, operands), sample)


def check_narrow(sample, device, dtype):
    """16-bit floats give a result of their type, within a few roundings of what their values should give."""
    operands = sample.tensors(device, dtype)
    pairs = zip(operands, sample.operands, strict=True)
    rounded = tuple(values(x).astype(old.dtype) if isinstance(x, fw.Tensor) else x for x, old in pairs)
    found = sample.call(operands, device) or _changed(sample, operands)
    assert found[0].dtype is dtype or "dtype" in sample.attributes or not found[0].is_floating_point()
    _assert_matches(found, replace(sample, operands=rounded))


def offered(sample, results):
    """The results that the form on Blobs offers."""
    return results[: len(glossary.RESULTS.get(sample.name, results))]


def call_on_blobs(sample, operands, outs, device, miscount=0):
    """Call the entry by position, with what its own description of its arguments asks for."""
    entry, ctx = _entry(sample), fw.device(device).ctx
    known = dict(zip(sample.function.operands, [operands] if sample.function.variadic else operands, strict=True))
    known = sample.function.defaults | known | sample.attributes
    spare = iter([outs] if sample.name == "Split" else outs)
    given = {each.name: known[each.source] if each.source else next(spare) for each in entry.body.arguments}
    counted = given[entry.arguments[0].description.split()[-1].rstrip(".")]
    num = counted.numel() if isinstance(counted, fw.Tensor) else 1

    def blob(x):
        return list(map(blob, x)) if isinstance(x, list) else getattr(x, "blob", x)

    before, ctx.random_state = ctx.random_state, known.get("state")
    try:
        assert entry.body(num + miscount, *map(blob, given.values()), ctx) is None
    finally:
        ctx.random_state = before


def check_blobs(sample, device):
    operands, results = sample.tensors(device), offered(sample, sample.call(sample.tensors(device), device))
    outs = [fw.zeros(result.shape, dtype=result.dtype, device=device) for result in results]
    call_on_blobs(sample, operands, outs, device)
    _assert_matches(outs or _changed(sample, operands), sample)


def _leaves(sample, operands):
    """Ask for the gradient of every floating-point operand, unless the function works in place."""
    floats = [x for x in operands if isinstance(x, fw.Tensor) and x.is_floating_point()]
    return [] if written_operands(sample) else [x.requires_grad_() for x in floats]


def _tracked(sample, device):
    return lambda *operands: tuple(x for x in sample.call(list(operands), device) if x.requires_grad)


def is_differentiable(sample):
    operands = sample.tensors("cpu")
    _leaves(sample, operands)
    return bool(_tracked(sample, "cpu")(*operands))


def check_gradients(sample, device):
    """Against finite differences, to second order."""
    operands = sample.tensors(device, fw.float64)
    _leaves(sample, operands)
    assert fw.autograd.gradcheck(_tracked(sample, device), tuple(operands), atol=1e-7, rtol=1e-6)
    assert fw.autograd.gradgradcheck(_tracked(sample, device), tuple(operands), atol=1e-6, rtol=1e-5)


def check_compiled(sample, device):
    """Results, changed operands and gradients must be those of eager code."""

    def step(operands, leaves):
        results = sample.call(operands, device)
        tracked = [x for x in results if x.requires_grad]
        grads = (
            fw.autograd.grad(tracked, leaves, [x.detach() + 1 for x in tracked], materialize_grads=True)
            if tracked
            else ()
        )
        return [*results, *grads, *(x for x in operands if isinstance(x, fw.Tensor))]

    found = []
    for run in (step, fw.compile(step)):
        operands = sample.tensors(device)
        found.append(run(operands, _leaves(sample, operands)))
    for eager, compiled in zip(*found, strict=True):
        assert (compiled.dtype, compiled.shape, compiled.stride()) == (eager.dtype, eager.shape, eager.stride())
        np.testing.assert_allclose(values(compiled), values(eager), rtol=1e-5, atol=1e-5)
