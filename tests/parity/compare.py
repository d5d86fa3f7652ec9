"""Run one piece of code under fusegrad and under PyTorch, and compare the values, the types and the gradients."""

import numpy as np
import torch

import framework as fw


def floats(*shape, low=-2.0, high=2.0, dtype=np.float32, seed=0):
    """Uniform numbers that depend only on the arguments."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def to_numpy(tensor):
    """A copy of either library's tensor."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy().copy()


def dtype_name(tensor):
    return str(tensor.dtype).split(".")[-1]


def leaves(result):
    """The tensors and other values in any nesting of tuples, lists and dicts."""
    if isinstance(result, (tuple, list, dict)):
        return [leaf for part in (result.values() if isinstance(result, dict) else result) for leaf in leaves(part)]
    return [result]


def assert_same(ours, theirs, rtol=1e-4, atol=1e-5, what="result"):
    """Two nestings hold tensors of the same shapes, types and values, and equal other values."""
    ours, theirs = leaves(ours), leaves(theirs)
    assert len(ours) == len(theirs), f"{what}: {len(ours)} values, PyTorch has {len(theirs)}"
    for position, (found, wanted) in enumerate(zip(ours, theirs, strict=True)):
        label = f"{what} {position}"
        if isinstance(wanted, torch.Tensor):
            assert isinstance(found, fw.Tensor), f"{label}: {found!r} is no tensor"
            assert (tuple(found.shape), dtype_name(found)) == (tuple(wanted.shape), dtype_name(wanted)), label
            found, wanted = to_numpy(found), to_numpy(wanted)
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=rtol, atol=atol, err_msg=label)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=label)


def _gradients(lib, result, inputs, create_graph):
    """The gradient for each input under an uneven upstream gradient; zeros where none arrives."""
    outputs = [each for each in leaves(result) if isinstance(each, lib.Tensor) and each.requires_grad]
    if not outputs:
        return [lib.zeros_like(each) for each in inputs]
    seeds = [each.new_tensor(floats(*each.shape, low=1, high=3, seed=seed)) for seed, each in enumerate(outputs)]
    return lib.autograd.grad(outputs, inputs, seeds, create_graph=create_graph, materialize_grads=True)


def _run(lib, function, arrays, order):
    arguments = [lib.tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]
    inputs = [each for each in arguments if order and isinstance(each, lib.Tensor) and each.is_floating_point()]
    for each in inputs:
        each.requires_grad_()
    results = [function(lib, *arguments)]
    for level in range(order if inputs else 0):
        results.append(_gradients(lib, results[-1], inputs, create_graph=level + 1 < order))
    return results


def compare(function, *arrays, order=1, rtol=1e-4, atol=1e-5):
    """Check that `function(fw, *tensors)` gives what `function(torch, *tensors)` gives.

    Each NumPy array becomes a tensor. Gradients for the floating-point ones are compared up to `order`; 0 skips them.
    """
    theirs, ours = _run(torch, function, arrays, order), _run(fw, function, arrays, order)
    for level, (found, wanted) in enumerate(zip(ours, theirs, strict=True)):
        assert_same(found, wanted, rtol, atol, f"gradient of order {level} for input" if level else "result")
    tracked = [[getattr(each, "requires_grad", None) for each in leaves(results[0])] for results in (ours, theirs)]
    assert tracked[0] == tracked[1], "requires_grad of the results"


def compare_source(source, arrays, **options):
    """`compare` for a line of code, which names the library `fw` and its tensors by the keys of `arrays`.

    Statements may come first, separated by "; ". The last part is the expression whose value is compared.
    """
    function, used = _compiled(source, arrays)
    compare(function, *used, **options)


def both_refuse(source, arrays):
    """Check that a line of code, as for `compare_source`, raises the same kind of exception under both libraries."""
    function, used = _compiled(source, arrays)
    errors = []
    for lib in (torch, fw):
        try:
            _run(lib, function, used, 0)
        except Exception as error:
            errors.append(error)
        else:
            raise AssertionError(f"{lib.__name__} accepts {source}")
    assert isinstance(errors[1], type(errors[0])), f"PyTorch raises {errors[0]!r}, we raise {errors[1]!r}"


def _compiled(source, arrays):
    statements, _, expression = source.rpartition("; ")
    names = [name for name in compile(source, source, "exec").co_names if name in arrays]

    def function(lib, *tensors):
        scope = {"fw": lib, "np": np, "inf": np.inf, "nan": np.nan, **dict(zip(names, tensors, strict=True))}
        exec(statements, scope)
        return eval(expression, scope)

    return function, [arrays[name] for name in names]
