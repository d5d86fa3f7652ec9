"""Scaled dot-product attention and its masks."""

import math

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.dropping import dropout
from layers.functional.shapes import check_tensors


def additive_mask(mask: Tensor, like: Tensor, true_attends: bool) -> Tensor:
    """Turn a boolean mask into one that is added to the scores: 0 to attend, minus infinity not to."""
    if mask.dtype.is_floating_point:
        return mask.to(like.dtype)
    if mask.dtype is not fw.bool:
        raise RuntimeError(f"an attention mask must be boolean or floating-point, got {mask.dtype}; use .bool()")
    zero = like.new_zeros(())
    return M.Where(mask, zero, -math.inf) if true_attends else M.Where(mask, -math.inf, zero)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float, is_causal: bool) -> Tensor:
    """Give each query's probabilities over the keys. A query that may see no key gets zeros."""
    scores = (query * scale) @ key.mT
    if is_causal:
        queries, keys = (M.Iota(length, query.device) for length in scores.shape[-2:])
        scores = M.Where(keys <= queries.unsqueeze(1), scores, -math.inf)
    if mask is None:
        return scores.softmax(-1)
    scores = scores + mask
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return M.Where(blind, 0, M.Where(blind, 0, scores).softmax(-1))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Mix the values (..., S, V) by how well the keys (..., S, E) match each query (..., L, E). True attends."""
    check_tensors("attention", query, key, value, optional=(attn_mask,))
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        shapes = ", ".join(str(tuple(part.shape)) for part in (query, key, value))
        raise RuntimeError(f"attention expects shapes (..., heads, length, features), got {shapes}")
    if enable_gqa:
        heads = query.shape[-3]
        if heads % key.shape[-3] or heads % value.shape[-3]:
            raise RuntimeError(f"{heads} query heads cannot share {key.shape[-3]} key heads evenly")
        key, value = (part.repeat_interleave(heads // part.shape[-3], -3) for part in (key, value))
    if attn_mask is not None:
        attn_mask = additive_mask(attn_mask, query, true_attends=True)
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1] or 1)
    if dropout_p:
        return dropout(attention_weights(query, key, attn_mask, scale, is_causal), dropout_p) @ value
    return M.Attention(query, key, value, attn_mask, scale, bool(is_causal))[0]
