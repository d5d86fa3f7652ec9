"""Multi-head attention."""

from typing import Annotated, Any

import framework as fw
from framework import Tensor
from framework import math as M
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import BatchFirst, Bias, Chance, Layer, OfType, OnDevice, layer, new_parameter
from layers.functional.attention import additive_mask, attention_weights
from layers.functional.shapes import check_tensors
from layers.linear import Linear

Width = Annotated[int, Arg("Number of features in each position of the input and the output.", ge=1)]
Heads = Annotated[int, Arg("Number of attention heads, which share out the features.", ge=1)]


@layer
class MultiheadAttention(Layer):
    """Let each query mix the values whose keys match it, in several learned projections at once."""

    def __init__(
        self,
        embed_dim: Width,
        num_heads: Heads,
        dropout: Annotated[Chance, Arg("Chance of dropout on the attention weights.")] = 0.0,
        bias: Bias = True,
        add_bias_kv: Annotated[bool, Arg("Whether to append a learned key and value to each sequence.")] = False,
        add_zero_attn: Annotated[bool, Arg("Whether to append a key and value of zeros to each sequence.")] = False,
        kdim: Annotated[int | None, Arg("Number of features in a key; by default, embed_dim.", ge=1)] = None,
        vdim: Annotated[int | None, Arg("Number of features in a value; by default, embed_dim.", ge=1)] = None,
        batch_first: BatchFirst = False,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: num_heads ({num_heads}) must divide embed_dim ({embed_dim})")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joint = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), joint),
            ("q_proj_weight", (embed_dim, embed_dim), not joint),
            ("k_proj_weight", (embed_dim, self.kdim), not joint),
            ("v_proj_weight", (embed_dim, self.vdim), not joint),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, new_parameter(shape, device, dtype, wanted))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        by_rank: dict[int, Any] = {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}
        for parameter in self.parameters():
            if parameter is not self.out_proj.weight:
                by_rank[parameter.ndim](parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output and the attention weights. In both masks, True hides a key."""
        check_tensors("MultiheadAttention", query, key, value, optional=(key_padding_mask, attn_mask))
        self._check_shapes(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal only describes attn_mask; make one with generate_square_subsequent_mask")
        batched = query.ndim == 3
        q, k, v = (self._split_heads(part) for part in self._project(query, key, value))
        # The hint lets the kernel skip the hidden half, unless another mask or an extra key changes the pattern.
        causal = is_causal and key_padding_mask is None and self.bias_k is None and not self.add_zero_attn
        mask = self._merge_masks(attn_mask, key_padding_mask, q, k.shape[2], batched)
        k, v, mask = self._append_keys(k, v, None if causal else mask)
        chance, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = F.dropout(attention_weights(q, k, mask, self.head_dim**-0.5, causal), chance)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights.squeeze(0)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, chance, causal)
        mixed = mixed.transpose(1, 2) if self.batch_first or not batched else mixed.permute(2, 0, 1, 3)
        return M.Linear(mixed.reshape(query.shape), self.out_proj.weight, self.out_proj.bias), weights

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        shapes = [tuple(part.shape) for part in (query, key, value)]
        widths, batch = [self.embed_dim, self.kdim, self.vdim], 0 if self.batch_first else 1
        if (
            {query.ndim, key.ndim} not in ({2}, {3})
            or shapes[1][:-1] != shapes[2][:-1]
            or [shape[-1] for shape in shapes] != widths
            or (query.ndim == 3 and shapes[0][batch] != shapes[1][batch])
        ):
            axes = "N, {}, {}" if self.batch_first else "{}, N, {}"
            wanted = ", ".join(f"({axes.format(*sizes)})" for sizes in zip("LSS", widths, strict=True))
            raise RuntimeError(f"MultiheadAttention expects a query, key and value of shapes {wanted}, got {shapes}")

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        joint, bias = self.in_proj_weight, self.in_proj_bias
        if joint is not None and query is key is value:
            return M.Linear(query, joint, bias).chunk(3, -1)
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if joint is None else joint.chunk(3)
        return map(M.Linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3))

    def _split_heads(self, sequence: Tensor) -> Tensor:
        """Give (batch, heads, length, head_dim)."""
        heads = sequence.unflatten(-1, (self.num_heads, self.head_dim))
        if sequence.ndim == 2:
            return heads.transpose(0, 1).unsqueeze(0)
        return heads.transpose(1, 2) if self.batch_first else heads.permute(1, 2, 0, 3)

    def _merge_masks(
        self, pairs: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """Give one additive mask that broadcasts to (batch, heads, queries, keys)."""
        batch, heads, queries, _ = q.shape
        if pairs is not None:
            shared, each = (queries, keys), (batch * heads, queries, keys)
            if pairs.shape not in (shared, each):
                raise RuntimeError(f"attn_mask must have shape {shared} or {each}, got {tuple(pairs.shape)}")
            pairs = additive_mask(pairs if pairs.ndim == 2 else pairs.unflatten(0, (batch, heads)), q, False)
        if padding is None:
            return pairs
        if padding.shape != (wanted := (batch, keys) if batched else (keys,)):
            raise RuntimeError(f"key_padding_mask must have shape {wanted}, got {tuple(padding.shape)}")
        padding = additive_mask(padding.reshape(batch, 1, 1, keys), q, False)
        return padding if pairs is None else pairs + padding

    def _append_keys(self, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        length = k.shape[2]
        if self.bias_k is not None:
            shape = (k.shape[0], self.num_heads, 1, self.head_dim)
            k = fw.cat([k, self.bias_k.reshape(shape[1:]).expand(shape)], 2)
            v = fw.cat([v, self.bias_v.reshape(shape[1:]).expand(shape)], 2)
        if self.add_zero_attn:
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        return k, v, mask if mask is None or k.shape[2] == length else F.pad(mask, (0, k.shape[2] - length))
