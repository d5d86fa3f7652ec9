"""Dropout layers."""

from layers import functional as F
from layers.entries import Chance, InPlace, Layer, fields, layer_of


@fields
class _Dropout(Layer):
    """The arguments of every kind of dropout."""

    p: Chance = 0.5
    inplace: InPlace = False

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


@layer_of(F.dropout)
class Dropout(_Dropout):
    """Zero random elements while training, and scale up the rest."""


@layer_of(F.dropout1d)
class Dropout1d(_Dropout):
    """Zero random channels of (N, C, L) while training, and scale up the rest."""


@layer_of(F.dropout2d)
class Dropout2d(_Dropout):
    """Zero random channels of (N, C, H, W) while training, and scale up the rest."""


@layer_of(F.dropout3d)
class Dropout3d(_Dropout):
    """Zero random channels of (N, C, D, H, W) while training, and scale up the rest."""
