"""The embedding table."""

from typing import Annotated, Any, Self

import framework as fw
from framework import Tensor
from framework.module import Parameter
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import Layer, OfType, OnDevice, layer
from layers.functional.affine import padding_row


@layer
class Embedding(Layer):
    """Look up a learned vector for each index."""

    def __init__(
        self,
        num_embeddings: Annotated[int, Arg("Number of rows in the table.", ge=0)],
        embedding_dim: Annotated[int, Arg("Size of each vector.", ge=0)],
        padding_idx: Annotated[int | None, Arg("Index of a row that starts as zeros and gets no gradient.")] = None,
        max_norm: Annotated[float | None, Arg("Norm to which longer rows shrink, in place, when used.", gt=0)] = None,
        norm_type: Annotated[float, Arg("The p of the p-norm for max_norm.", gt=0)] = 2.0,
        scale_grad_by_freq: Annotated[bool, Arg("Whether to divide a row's gradient by its uses in a batch.")] = False,
        sparse: Annotated[bool, Arg("Must be False: gradients are dense.")] = False,
        _weight: Annotated[Tensor | None, Arg("A table to use instead of a random one.")] = None,
        _freeze: Annotated[bool, Arg("Whether to leave the table untrained.")] = False,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        if sparse:
            raise NotImplementedError("Embedding has no sparse gradients; pass sparse=False")
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        if _weight is not None and _weight.shape != shape:
            raise ValueError(f"Embedding expects a table of shape {shape}, got {tuple(_weight.shape)}")
        self.weight = Parameter(
            fw.empty(shape, device=device, dtype=dtype) if _weight is None else _weight, not _freeze
        )
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        """Make a layer around a table. The other arguments are the constructor's, from `padding_idx` on."""
        if embeddings.ndim != 2:
            raise ValueError(f"Embedding expects a table of shape (rows, features), got {tuple(embeddings.shape)}")
        kwargs.update(_weight=embeddings, _freeze=freeze)
        return cls(*embeddings.shape, *args, **kwargs)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)
