"""Check gradients against central differences."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.autograd.derivatives import as_tuple, grad
from framework.autograd.grad_mode import enable_grad, no_grad

if TYPE_CHECKING:
    from framework.tensors import Tensor

Named = dict[str, "Tensor"]


class GradcheckError(RuntimeError):
    """A gradient differs from the finite difference."""


def _values(tensor: Tensor) -> np.ndarray:
    return np.array(M.download(tensor), np.float64)


def _overwrite(tensor: Tensor, values: np.ndarray) -> None:
    with no_grad():
        M.assign(tensor, M.upload(values, tensor.device))


def _tensors_in(result: Any) -> Iterator[Tensor]:
    """The tensors in any nesting of tuples, lists and dicts."""
    if isinstance(result, M.Operand):
        yield result  # type: ignore[misc]
    elif isinstance(result, (tuple, list, dict)):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _tensors_in(part)


def _variables(func: Any, inputs: Sequence[Any]) -> Named:
    """What the gradient is taken for: the inputs, and a module's parameters, that require grad."""
    named: Named = {}
    for position, argument in enumerate(inputs):
        for part, tensor in enumerate(_tensors_in(argument)):
            named[f"input {position}" + ("" if tensor is argument else f" (tensor {part})")] = tensor
    if hasattr(func, "named_parameters"):
        named |= {f"parameter {name!r}": parameter for name, parameter in func.named_parameters()}
    named = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
    if not named:
        raise ValueError("a gradient check needs an input or a parameter that requires grad, and found none")
    if narrow := [name for name, tensor in named.items() if tensor.dtype is not dtypes.float64]:
        warnings.warn(f"finite differences need float64 and will likely fail; call .double() on {narrow}", stacklevel=3)
    return named


def _outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> Named:
    tensors = enumerate(_tensors_in(func(*inputs)))
    outputs = {f"output {position}": tensor for position, tensor in tensors if tensor.dtype.is_floating_point}
    if not outputs:
        raise ValueError("a gradient check needs a function that returns a floating-point tensor")
    return outputs


@contextlib.contextmanager
def _checking(func: Any) -> Iterator[None]:
    """Record history, and afterwards undo what the many calls did to a module's running statistics."""
    buffers = [(buffer, np.array(M.download(buffer))) for buffer in getattr(func, "buffers", tuple)()]
    try:
        with enable_grad():
            yield
    finally:
        for buffer, values in buffers:
            _overwrite(buffer, values)


def _analytical(output: Tensor, variables: Named) -> dict[str, np.ndarray]:
    """For each variable, the derivative of every element of `output` (rows) by every element of it (columns)."""
    jacobians = {name: np.zeros((output.numel(), tensor.numel())) for name, tensor in variables.items()}
    for row in range(output.numel() if output.requires_grad else 0):
        seed = M.upload(np.eye(1, output.numel(), row).reshape(output.shape), output.device)
        grads = grad(output, variables.values(), seed, retain_graph=True, allow_unused=True)
        for name, found in zip(variables, grads, strict=True):
            if found is not None:
                jacobians[name][row] = _values(found).ravel()
    return jacobians


def _numerical(evaluate: Callable[[], Named], variable: Tensor, eps: float) -> dict[str, np.ndarray]:
    """For each output, the same matrix by central differences. The variable is nudged in place, and put back."""
    original = _values(variable)
    columns: dict[str, list[np.ndarray]] = {}

    def nudged(element: int, step: float) -> dict[str, np.ndarray]:
        values = original.copy()
        values.flat[element] += step
        _overwrite(variable, values)
        return {name: _values(output).ravel() for name, output in evaluate().items()}

    try:
        for element in range(original.size):
            above, below = nudged(element, eps), nudged(element, -eps)
            for name in above:
                unchanged = above[name] == below[name]  # so that an infinite output has slope 0, not NaN
                change = np.subtract(above[name], below[name], out=np.zeros(unchanged.shape), where=~unchanged)
                columns.setdefault(name, []).append(change / (2 * eps))
    finally:
        _overwrite(variable, original)
    return {name: np.stack(listed, axis=1) for name, listed in columns.items()}


def _compare(
    evaluate: Callable[[], Named], variables: Named, eps: float, atol: float, rtol: float, raise_exception: bool
) -> bool:
    outputs = evaluate()
    analytical = {name: _analytical(output, variables) for name, output in outputs.items()}
    for variable_name, variable in variables.items():
        for output_name, expected in _numerical(evaluate, variable, eps).items():
            found = analytical[output_name][variable_name]
            wrong = np.argwhere(~np.isclose(found, expected, rtol, atol))
            if not len(wrong):
                continue
            if not raise_exception:
                return False
            row, column = wrong[0]
            at_output = list(map(int, np.unravel_index(row, outputs[output_name].shape)))
            at_variable = list(map(int, np.unravel_index(column, variable.shape)))
            raise GradcheckError(
                f"the derivative of {output_name}, element {at_output}, by {variable_name}, element {at_variable}, is "
                f"{found[row, column]:.8g} by autograd but {expected[row, column]:.8g} by finite differences "
                f"({len(wrong)} of {found.size} derivatives differ)"
            )
    return True


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Check the gradients of `func(*inputs)` for the inputs that require grad and, for a Module, for its parameters.

    Use float64. A failure names the input, the element and both values. `fast_mode` is only a speed hint: every
    derivative is compared.
    """
    inputs = as_tuple(inputs)
    variables = _variables(func, inputs)
    with _checking(func):
        return _compare(lambda: _outputs(func, inputs), variables, eps, atol, rtol, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Run `gradcheck` on the backward pass of `func`, starting from `grad_outputs` or from fixed random gradients."""
    inputs = as_tuple(inputs)
    variables = _variables(func, inputs)

    def gradients() -> Named:
        outputs = [output for output in _outputs(func, inputs).values() if output.requires_grad]
        found = grad(outputs, variables.values(), seeds, create_graph=True, materialize_grads=True)
        return {f"the gradient for {name}": each for name, each in zip(variables, found, strict=True)}

    with _checking(func):
        if grad_outputs is None:
            random = np.random.default_rng(0)
            outputs = [output for output in _outputs(func, inputs).values() if output.requires_grad]
            seeds = [each.new_tensor(random.uniform(-1, 1, each.shape), requires_grad=True) for each in outputs]
        else:
            seeds = list(as_tuple(grad_outputs))
        upstream = {f"grad_outputs[{position}]": seed for position, seed in enumerate(seeds) if seed.requires_grad}
        return _compare(gradients, variables | upstream, eps, atol, rtol, raise_exception)
