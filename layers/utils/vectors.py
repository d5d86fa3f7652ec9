"""A model's parameters as one flat vector."""

from collections.abc import Iterable

import framework as fw
from framework import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Join the elements of all the parameters."""
    return fw.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make the parameters views of the successive parts of a vector."""
    parameters = list(parameters)
    parts = vec.detach().split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view(parameter.shape)
