"""Losses as modules. Each keeps its arguments and hands them, by name, to its functional form."""

from typing import Annotated, Literal

from framework import Tensor
from framework.registry import Arg
from layers import functional as F
from layers.entries import Layer, fields, layer_of
from layers.functional.loss import chosen_reduction

Reduction = Annotated[Literal["mean", "sum", "none"], Arg("How to combine the losses of the elements.")]
KLReduction = Annotated[
    Literal["mean", "batchmean", "sum", "none"], Arg("How to combine elements; 'batchmean' is the true divergence.")
]
SizeAverage = Annotated[bool | None, Arg("Older spelling: False means reduction='sum'.")]
Reduce = Annotated[bool | None, Arg("Older spelling: False means reduction='none'.")]
IgnoreIndex = Annotated[int, Arg("Label whose elements count in neither the loss nor the mean's divisor.")]


class _Loss(Layer):
    def __post_init__(self) -> None:
        older = vars(self).pop("size_average", None), vars(self).pop("reduce", None)
        if older != (None, None):
            self.reduction = chosen_reduction(*older, "mean")
        for name in ("weight", "pos_weight"):
            if name in vars(self) and name not in self._parameter_names:
                self.register_buffer(name, vars(self).pop(name))


@fields
class _PlainLoss(_Loss):
    """A loss whose only choice is its reduction."""

    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Reduction = "mean"


@fields
class _BinaryLoss(_Loss):
    """A loss over yes-or-no targets."""

    weight: Annotated[Tensor | None, Arg("Factor for the loss of each element; it broadcasts.")] = None
    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Reduction = "mean"


@fields
class _LabelLoss(_Loss):
    """A loss over classes."""

    weight: Annotated[Tensor | None, Arg("Weight of each class.")] = None
    size_average: SizeAverage = None
    ignore_index: IgnoreIndex = -100
    reduce: Reduce = None
    reduction: Reduction = "mean"


@layer_of(F.binary_cross_entropy, "loss")
class BCELoss(_BinaryLoss):
    """Measure the cross-entropy of probabilities against targets between 0 and 1."""


@layer_of(F.binary_cross_entropy_with_logits, "loss")
class BCEWithLogitsLoss(_BinaryLoss):
    """Measure the cross-entropy of the sigmoid of logits against targets between 0 and 1, without overflow."""

    pos_weight: Annotated[Tensor | None, Arg("Factor for the loss of positive targets; it broadcasts.")] = None


@layer_of(F.cross_entropy, "loss")
class CrossEntropyLoss(_LabelLoss):
    """Measure the cross-entropy of logits (N, C, ...) against labels (N, ...) or probabilities (N, C, ...)."""

    label_smoothing: Annotated[float, Arg("Share of each target that is spread over all classes.", ge=0, le=1)] = 0.0


@layer_of(F.huber_loss, "loss")
class HuberLoss(_Loss):
    """Measure half the squared error up to `delta`, and go on in a straight line from there."""

    reduction: Reduction = "mean"
    delta: Annotated[float, Arg("Error at which the parabola turns into a line.", gt=0)] = 1.0


@layer_of(F.kl_div, "loss")
class KLDivLoss(_PlainLoss):
    """Measure how far log-probabilities are from a target distribution."""

    reduction: KLReduction = "mean"  # type: ignore[assignment]
    log_target: Annotated[bool, Arg("Whether the target holds log-probabilities too.")] = False


@layer_of(F.l1_loss, "loss")
class L1Loss(_PlainLoss):
    """Measure the absolute error."""


@layer_of(F.mse_loss, "loss")
class MSELoss(_PlainLoss):
    """Measure the squared error."""


@layer_of(F.nll_loss, "loss")
class NLLLoss(_LabelLoss):
    """Measure minus the log-probability that the input (N, C, ...) gives each label (N, ...)."""


@layer_of(F.smooth_l1_loss, "loss")
class SmoothL1Loss(_PlainLoss):
    """Measure the absolute error, rounded off to a parabola below `beta`."""

    beta: Annotated[float, Arg("Error at which the parabola turns into a line.", ge=0)] = 1.0
