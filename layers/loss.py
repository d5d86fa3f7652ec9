"""Losses as modules. Each keeps its arguments and hands them, by name, to its functional form."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

from framework import Tensor
from framework.registry import Arg, Registry
from layers import functional as F
from layers.entries import Class, Layer, fields
from layers.functional.loss import chosen_reduction

Reduction = Annotated[Literal["mean", "sum", "none"], Arg("How to combine the losses of the elements.")]
SizeAverage = Annotated[bool | None, Arg("Older spelling: False means reduction='sum'.")]
Reduce = Annotated[bool | None, Arg("Older spelling: False means reduction='none'.")]
ClassWeight = Annotated[Tensor | None, Arg("Weight of each class.")]
ElementWeight = Annotated[Tensor | None, Arg("Factor for the loss of each element; it broadcasts.")]
IgnoreIndex = Annotated[int, Arg("Label whose elements count in neither the loss nor the mean's divisor.")]


def loss(cls: Class) -> Class:
    """Register a class as a loss under its own name."""
    return Registry.get("loss").register(cls.__name__)(cls)


class _Loss(Layer):
    _function: ClassVar[Callable[..., Tensor]]
    __match_args__: ClassVar[tuple[str, ...]]  # the names of the fields

    def __post_init__(self) -> None:
        older = vars(self).pop("size_average", None), vars(self).pop("reduce", None)
        if older != (None, None):
            self.reduction = chosen_reduction(*older, "mean")
        for name in ("weight", "pos_weight"):
            if name in vars(self) and name not in self._parameter_names:
                self.register_buffer(name, vars(self).pop(name))

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return type(self)._function(input, target, **{name: getattr(self, name) for name in self.__match_args__})


@loss
@fields
class BCELoss(_Loss):
    """Measure the cross-entropy of probabilities against targets between 0 and 1."""

    _function = F.binary_cross_entropy
    weight: ElementWeight = None
    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Reduction = "mean"


@loss
@fields
class BCEWithLogitsLoss(_Loss):
    """Measure the cross-entropy of the sigmoid of logits against targets between 0 and 1, without overflow."""

    _function = F.binary_cross_entropy_with_logits
    weight: ElementWeight = None
    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Reduction = "mean"
    pos_weight: Annotated[Tensor | None, Arg("Factor for the loss of positive targets; it broadcasts.")] = None


@loss
@fields
class CrossEntropyLoss(_Loss):
    """Measure the cross-entropy of logits (N, C, ...) against labels (N, ...) or probabilities (N, C, ...)."""

    _function = F.cross_entropy
    weight: ClassWeight = None
    size_average: SizeAverage = None
    ignore_index: IgnoreIndex = -100
    reduce: Reduce = None
    reduction: Reduction = "mean"
    label_smoothing: Annotated[float, Arg("Share of each target that is spread over all classes.", ge=0, le=1)] = 0.0


@loss
@fields
class HuberLoss(_Loss):
    """Measure half the squared error up to `delta`, and go on in a straight line from there."""

    _function = F.huber_loss
    reduction: Reduction = "mean"
    delta: Annotated[float, Arg("Error at which the parabola turns into a line.", gt=0)] = 1.0


@loss
@fields
class KLDivLoss(_Loss):
    """Measure how far log-probabilities are from a target distribution."""

    _function = F.kl_div
    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Annotated[
        Literal["mean", "batchmean", "sum", "none"], Arg("How to combine elements; 'batchmean' is the true divergence.")
    ] = "mean"
    log_target: Annotated[bool, Arg("Whether the target holds log-probabilities too.")] = False


@fields
class _PlainLoss(_Loss):
    """A loss whose only choice is its reduction."""

    size_average: SizeAverage = None
    reduce: Reduce = None
    reduction: Reduction = "mean"


@loss
class L1Loss(_PlainLoss):
    """Measure the absolute error."""

    _function = F.l1_loss


@loss
class MSELoss(_PlainLoss):
    """Measure the squared error."""

    _function = F.mse_loss


@loss
@fields
class NLLLoss(_Loss):
    """Measure minus the log-probability that the input (N, C, ...) gives each label (N, ...)."""

    _function = F.nll_loss
    weight: ClassWeight = None
    size_average: SizeAverage = None
    ignore_index: IgnoreIndex = -100
    reduce: Reduce = None
    reduction: Reduction = "mean"


@loss
@fields
class SmoothL1Loss(_PlainLoss):
    """Measure the absolute error, rounded off to a parabola below `beta`."""

    _function = F.smooth_l1_loss
    beta: Annotated[float, Arg("Error at which the parabola turns into a line.", ge=0)] = 1.0
