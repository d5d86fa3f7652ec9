"""The transformer: its encoder and decoder layers, their stacks, and the two joined."""

import copy
import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import framework as fw
from framework import Tensor
from framework.dtypes import DType
from framework.module import Module
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.attention import Heads, MultiheadAttention, Width
from layers.containers import ModuleList
from layers.dropout import Dropout
from layers.entries import MOST_LAYERS, BatchFirst, Bias, Chance, Eps, OfType, OnDevice, layer
from layers.linear import Linear
from layers.normalization import LayerNorm

Hidden = Annotated[int, Arg("Number of features inside the feed-forward part.", ge=1)]
Activation = Annotated[
    Literal["relu", "gelu"] | Callable[[Tensor], Tensor], Arg("Activation inside the feed-forward part.")
]
NormFirst = Annotated[bool, Arg("Whether to normalize before each part, and not after its residual sum.")]
Depth = Annotated[int, Arg("Number of layers.", ge=0, le=MOST_LAYERS)]
Template = Annotated[Module, Arg("The layer to copy.")]
FinalNorm = Annotated[Module | None, Arg("Normalization after the last layer.")]
SpeedHint = Annotated[bool, Arg("A speed hint of PyTorch's, with no effect on results.")]
Mask = Tensor | None


class _Block(Module):
    """One or two attentions and a feed-forward part, each with a norm, dropout and a residual connection."""

    attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: Width,
        nhead: Heads,
        dim_feedforward: Hidden = 2048,
        dropout: Chance = 0.1,
        activation: Activation = F.relu,
        layer_norm_eps: Eps = 1e-5,
        batch_first: BatchFirst = False,
        norm_first: NormFirst = False,
        bias: Bias = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self.attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared))
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        parts = range(1, len(self.attentions) + 2)
        for part in parts:
            self.add_module(f"norm{part}", LayerNorm(d_model, layer_norm_eps, **shared))
        for part in parts:
            self.add_module(f"dropout{part}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _attend(
        self, x: Tensor, attention: Module, memory: Tensor | None, mask: Mask, padding: Mask, is_causal: bool
    ) -> Tensor:
        source = x if memory is None else memory
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
        return attention(x, source, source, need_weights=False, **masks)[0]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _residual(self, x: Tensor, norm: Module, dropout: Module, part: Callable[..., Tensor], *args: Any) -> Tensor:
        if self.norm_first:
            return x + dropout(part(norm(x), *args))
        return norm(x + dropout(part(x, *args)))


@layer
class TransformerEncoderLayer(_Block):
    """Apply self-attention and then a feed-forward network to a sequence."""

    attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        masks = src_mask, src_key_padding_mask, is_causal
        x = self._residual(src, self.norm1, self.dropout1, self._attend, self.self_attn, None, *masks)
        return self._residual(x, self.norm2, self.dropout2, self._feed_forward)


@layer
class TransformerDecoderLayer(_Block):
    """Apply self-attention, attention to an encoder's output and then a feed-forward network to a sequence."""

    attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        x = self._residual(tgt, self.norm1, self.dropout1, self._attend, self.self_attn, None, *masks)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(x, self.norm2, self.dropout2, self._attend, self.multihead_attn, memory, *masks)
        return self._residual(x, self.norm3, self.dropout3, self._feed_forward)


class _Stack(Module):
    """Copies of one layer in a row, and an optional norm after them."""

    def __init__(self, template: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(template) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for block in self.layers:
            x = block(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


@layer
class TransformerEncoder(_Stack):
    """Apply several copies of an encoder layer in turn."""

    def __init__(
        self,
        encoder_layer: Template,
        num_layers: Depth,
        norm: FinalNorm = None,
        enable_nested_tensor: SpeedHint = True,
        mask_check: SpeedHint = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        return self._run(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))


@layer
class TransformerDecoder(_Stack):
    """Apply several copies of a decoder layer in turn."""

    def __init__(self, decoder_layer: Template, num_layers: Depth, norm: FinalNorm = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


@layer
class Transformer(Module):
    """Encode a source sequence, and decode a target sequence while attending to it."""

    def __init__(
        self,
        d_model: Width = 512,
        nhead: Heads = 8,
        num_encoder_layers: Annotated[Depth, Arg("Number of layers in the encoder.")] = 6,
        num_decoder_layers: Annotated[Depth, Arg("Number of layers in the decoder.")] = 6,
        dim_feedforward: Hidden = 2048,
        dropout: Chance = 0.1,
        activation: Activation = F.relu,
        custom_encoder: Annotated[Module | None, Arg("An encoder to use instead of a new one.")] = None,
        custom_decoder: Annotated[Module | None, Arg("A decoder to use instead of a new one.")] = None,
        layer_norm_eps: Eps = 1e-5,
        batch_first: BatchFirst = False,
        norm_first: NormFirst = False,
        bias: Bias = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def stack(kind: type, block: type, depth: int) -> Module:
            options = dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias, device, dtype
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(block(d_model, nhead, *options), depth, norm)

        self.encoder = custom_encoder or stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = custom_decoder or stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask, tgt_is_causal, memory_is_causal
        return self.decoder(tgt, memory, *masks)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: DType | None = None) -> Tensor:
        """Make the additive mask that lets each position see only itself and those before it."""
        return fw.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)
