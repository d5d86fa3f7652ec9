"""Dropout layers."""

from framework import Tensor
from layers import functional as F
from layers.entries import Chance, InPlace, Layer, fields, layer


@fields
class _Dropout(Layer):
    """The arguments of every kind of dropout."""

    p: Chance = 0.5
    inplace: InPlace = False

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


@layer
class Dropout(_Dropout):
    """Zero random elements while training, and scale up the rest."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


@layer
class Dropout1d(_Dropout):
    """Zero random channels of (N, C, L) while training, and scale up the rest."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


@layer
class Dropout2d(_Dropout):
    """Zero random channels of (N, C, H, W) while training, and scale up the rest."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


@layer
class Dropout3d(_Dropout):
    """Zero random channels of (N, C, D, H, W) while training, and scale up the rest."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)
