"""Running averages of a model's weights."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import framework as fw
from framework import Tensor

Averager = Callable[[Any, Any, Tensor], Any]  # takes the average, the newest value and the number averaged so far


def get_ema_avg_fn(decay: float = 0.999) -> Averager:
    """Return an `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be between 0 and 1, got {decay}")
    return lambda average, newest, count: decay * average + (1 - decay) * newest


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averager:
    """Return a `multi_avg_fn` for an exponential moving average."""
    return _in_place(get_ema_avg_fn(decay))


def _equal_average(average: Tensor, newest: Tensor, count: Tensor) -> Tensor:
    return average + (newest - average) / (count + 1)


def _in_place(avg_fn: Averager) -> Averager:
    def multi_avg_fn(averages: list[Tensor], newest: list[Tensor], count: Tensor) -> None:
        for average, value in zip(averages, newest, strict=True):
            average.copy_(avg_fn(average, value, count))

    return multi_avg_fn


class AveragedModel(fw.Module):
    """A copy of `model` that holds the average of the weights which `update_parameters` has seen."""

    n_averaged: Tensor

    def __init__(
        self,
        model: fw.Module,
        device: Any = None,
        avg_fn: Averager | None = None,
        multi_avg_fn: Averager | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel takes an avg_fn or a multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers
        home = next((param.device for param in self.module.parameters()), device)
        self.register_buffer("n_averaged", fw.tensor(0, device=home))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @fw.no_grad()
    def update_parameters(self, model: fw.Module) -> None:
        """Add the weights of `model` to the average. Its buffers are copied, or averaged with `use_buffers`."""
        averages, newest = (
            [*module.parameters(), *(module.buffers() if self.use_buffers else ())] for module in (self.module, model)
        )
        newest = [value.to(average.device) for average, value in zip(averages, newest, strict=True)]
        multi_avg_fn = self.multi_avg_fn or _in_place(self.avg_fn or _equal_average)
        multi_avg_fn(averages, newest, self.n_averaged)
        first = self.n_averaged == 0  # chosen on the device, so that a compiled step is not split
        for average, value in zip(averages, newest, strict=True):
            average.copy_(fw.where(first, value, average))
        if not self.use_buffers:
            for own, buffer in zip(self.module.buffers(), model.buffers(), strict=True):
                own.copy_(buffer)
        self.n_averaged.add_(1)


@fw.no_grad()
def update_bn(loader: Iterable[Any], model: fw.Module, device: Any = None) -> None:
    """Measure the running statistics of the batch norms in `model` anew, over all of `loader`."""
    import layers

    kinds = layers.BatchNorm1d, layers.BatchNorm2d, layers.BatchNorm3d
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, kinds)}
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None  # an equal weight for every batch
    model.train()
    for batch in loader if momenta else ():
        inputs = batch[0] if isinstance(batch, list | tuple) else batch
        model(inputs if device is None else inputs.to(device))
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    model.train(was_training)
