"""Gradient clipping. It reads no value on the host, so it never splits a compiled step."""

from collections.abc import Iterable

import framework as fw
from framework import Tensor
from framework import math as M

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [grad for parameter in _listed(parameters) if (grad := parameter.grad) is not None]


@fw.no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """Take the norm of all the tensors' elements, as if they were one vector."""
    norms = [fw.linalg.vector_norm(tensor, float(norm_type)) for tensor in _listed(tensors)]
    if not norms:
        return fw.zeros(())
    total = fw.linalg.vector_norm(fw.stack([norm.to(norms[0].device) for norm in norms]), float(norm_type))
    if error_if_nonfinite:
        message = "the gradients' norm is non-finite, so it cannot be clipped; pass error_if_nonfinite=False to go on"
        M.check_range(total.isfinite().long(), 1, 2, RuntimeError, message)
    return total


@fw.no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale down gradients whose joint norm is `total_norm`, so that it is at most `max_norm`."""
    factor = M.ClampMax(max_norm / (total_norm + 1e-6), 1.0)
    for grad in _gradients(parameters):
        grad.mul_(factor.to(grad.device))


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale down the gradients so that their joint norm is at most `max_norm`. Return the norm that they had."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@fw.no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients between -clip_value and clip_value."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)
