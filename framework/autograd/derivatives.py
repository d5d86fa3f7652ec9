"""The public ways to start a backward pass: check the arguments, and hand them to the engine."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from framework import math as M
from framework.autograd import engine

if TYPE_CHECKING:
    from framework.tensors import Tensor

Tensors: TypeAlias = "Tensor | Iterable[Tensor]"
Gradients: TypeAlias = "Tensor | Iterable[Tensor | None] | None"


def as_tuple(given: Any) -> tuple[Any, ...]:
    """One tensor, or several, as a tuple."""
    return (given,) if isinstance(given, M.Operand) else tuple(given)


def _differentiable(role: str, given: Tensors) -> tuple[Tensor, ...]:
    tensors = as_tuple(given)
    if not tensors:
        raise RuntimeError(f"a backward pass needs at least one {role}, got none")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, M.Operand):
            raise TypeError(f"{role} {position} must be a Tensor, got {type(tensor).__name__}")
        if not M.needs_grad(tensor):
            raise RuntimeError(
                f"{role} {position} does not require grad; call requires_grad_() on the tensors to differentiate by, "
                "and compute from them outside no_grad"
            )
    return tensors


def _seed(output: Tensor, given: Tensor | None) -> Tensor:
    """The gradient that a backward pass starts from at one output."""
    layout = output.blob.layout
    if given is None:
        if layout.numel != 1:
            raise RuntimeError(f"an output of shape {layout.shape} needs a gradient to start from; sum it or pass one")
        return M.Set(1, layout.shape, layout.dtype, layout.ctx.device)
    if not isinstance(given, M.Operand):
        raise TypeError(f"a gradient is a Tensor or None, got {type(given).__name__}")
    if given.blob.layout.shape != layout.shape:
        raise RuntimeError(f"an output of shape {layout.shape} got a gradient of shape {given.blob.layout.shape}")
    return given.to(output)


def _seeds(outputs: tuple[Tensor, ...], given: Gradients) -> list[Tensor]:
    grads = (None,) * len(outputs) if given is None else as_tuple(given)
    if len(grads) != len(outputs):
        raise RuntimeError(f"got {len(grads)} gradients for {len(outputs)} outputs; give one, or None, for each")
    return list(map(_seed, outputs, grads))


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of each leaf that they depend on, or only to that of `inputs`."""
    outputs = _differentiable("output", tensors)
    wanted = None if inputs is None else _differentiable("input", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    engine.backward(outputs, _seeds(outputs, grad_tensors), retain, create_graph, wanted)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` for each of `inputs`, and leave every `.grad` alone.

    An input that the outputs do not depend on is an error, or None with `allow_unused`, or zeros with
    `materialize_grads`. With `create_graph`, the gradients can be differentiated in turn.
    """
    if not only_inputs:
        raise ValueError("grad computes gradients only for its inputs; use backward to accumulate the others")
    if materialize_grads and allow_unused is False:
        raise ValueError("materialize_grads gives zeros for unused inputs, so it cannot go with allow_unused=False")
    roots, wanted = _differentiable("output", outputs), _differentiable("input", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    found: list[Any] = list(engine.gradients(roots, _seeds(roots, grad_outputs), wanted, retain, create_graph))
    for position, tensor in enumerate(wanted):
        if found[position] is None and materialize_grads:
            found[position] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif found[position] is None and not allow_unused:
            raise RuntimeError(f"the outputs do not depend on input {position}; pass allow_unused=True to get None")
    return tuple(found)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:  # noqa: N802
    """What older scripts wrap their tensors in: a new leaf over the same memory."""
    return data.detach().requires_grad_(requires_grad)
