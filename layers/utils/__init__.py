"""Tools around layers: gradient clipping and padded sequences."""

# ruff: noqa: F401
from layers.utils import rnn
from layers.utils.clipping import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
