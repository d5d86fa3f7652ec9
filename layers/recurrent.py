"""Recurrent layers, which run over whole sequences, and their cells, which take one step."""

from typing import Annotated, Any, ClassVar, Literal

import framework as fw
from framework import Tensor
from framework import math as M
from framework.registry import Arg
from layers import functional as F
from layers import init
from layers.entries import MOST_LAYERS, BatchFirst, Bias, Chance, Layer, OfType, OnDevice, layer, new_parameter
from layers.functional.shapes import check_tensors
from layers.utils.rnn import PackedSequence, pack_grid, presence, unpack_grid

InputSize = Annotated[int, Arg("Number of features in the input.", ge=1)]
HiddenSize = Annotated[int, Arg("Number of features in the state.", ge=1)]
Depth = Annotated[int, Arg("Number of layers, each reading the outputs of the one before.", ge=1, le=MOST_LAYERS)]
Between = Annotated[Chance, Arg("Chance of dropout between layers.")]
Bidirectional = Annotated[bool, Arg("Whether each layer also runs backwards, doubling the output's features.")]
Nonlinearity = Annotated[Literal["tanh", "relu"], Arg("Activation of the state.")]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrence(Layer):
    """One kind of recurrence: its weights, its states and its step."""

    gates: ClassVar[int] = 1
    proj_size = 0

    def _add_weights(self, suffix: str, input_size: int, device: Any, dtype: Any) -> None:
        rows = self.gates * self.hidden_size
        shapes = (rows, input_size), (rows, self._state_sizes()[0]), (rows,), (rows,)
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype, self.bias or len(shape) == 2))
        if self.proj_size:
            self.register_parameter("weight_hr" + suffix, new_parameter((self.proj_size, rows // 4), device, dtype))

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _state_sizes(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    def _check_input(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        check_tensors(type(self).__name__, input)
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{type(self).__name__} expects {' or '.join(map(str, ranks))} axes with {self.input_size} features "
                f"on the last, got shape {tuple(input.shape)}"
            )

    def _first_states(self, hx: Any, leading: tuple[int, ...], like: Tensor) -> list[Tensor]:
        shapes = [(*leading, size) for size in self._state_sizes()]
        if hx is None:
            return [like.new_zeros(shape) for shape in shapes]
        states = list(hx) if isinstance(hx, tuple | list) else [hx]
        check_tensors(type(self).__name__, *states)
        if (found := [tuple(state.shape) for state in states]) != shapes:
            wanted, got = (" and ".join(map(str, each)) for each in (shapes, found))
            hint = "; pass the pair (h, c)" if len(found) < len(shapes) == 2 else ""
            raise RuntimeError(f"{type(self).__name__} expects a hidden state of shape {wanted}, got {got}{hint}")
        return states


class _Stack(_Recurrence):
    """Layers of a recurrence, in one or both directions."""

    def __init__(
        self,
        input_size: InputSize,
        hidden_size: HiddenSize,
        num_layers: Depth = 1,
        bias: Bias = True,
        batch_first: BatchFirst = False,
        dropout: Between = 0.0,
        bidirectional: Bidirectional = False,
        *,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        for depth in range(num_layers):
            features = self._state_sizes()[0] * (1 + bidirectional) if depth else input_size
            for suffix in self._suffixes(depth):
                self._add_weights(suffix, features, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Do nothing: this is a speed hint for cuDNN, and the kernels here read the weights where they lie."""

    def _suffixes(self, depth: int) -> list[str]:
        return [f"_l{depth}", f"_l{depth}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        count = self.num_layers * (1 + self.bidirectional)
        output: Any
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, hx, count)
        else:
            self._check_input(input, (2, 3))
            if input.ndim == 2:
                states = [state.unsqueeze(1) for state in self._first_states(hx, (count,), input)]
                output, states = self._run(input.unsqueeze(1), states, None)
                output, states = output.squeeze(1), [state.squeeze(1) for state in states]
            else:
                steps = input.transpose(0, 1) if self.batch_first else input
                output, states = self._run(steps, self._first_states(hx, (count, steps.shape[1]), input), None)
                output = output.transpose(0, 1) if self.batch_first else output
        return output, states[0] if len(states) == 1 else tuple(states)

    def _run_packed(self, input: PackedSequence, hx: Any, count: int) -> tuple[PackedSequence, list[Tensor]]:
        self._check_input(input.data, (2,))
        present = presence(input.batch_sizes)
        states = _reordered(self._first_states(hx, (count, present.shape[1]), input.data), input.sorted_indices)
        active = M.upload(present[:, :, None], input.data.device)
        output, states = self._run(unpack_grid(input.data, present), states, active)
        return input._replace(data=pack_grid(output, present)), _reordered(states, input.unsorted_indices)

    def _run(self, steps: Tensor, states: list[Tensor], active: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """Run every layer over (time, batch, features). Where `active` is false, the state is carried over."""
        if steps.shape[0] == 0:
            raise RuntimeError(f"{type(self).__name__} needs a sequence of at least one step")
        firsts, lasts = zip(*(state.unbind(0) for state in states), strict=True), []
        for depth in range(self.num_layers):
            if depth:
                steps = F.dropout(steps, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(depth)):
                weights = [getattr(self, name + suffix) for name in _WEIGHTS]
                output, *last = self._scan(steps, next(firsts), weights, active, bool(reverse), suffix)
                outputs.append(output)
                lasts.append(last[: len(states)])
            steps = M.Concat(outputs, 2) if self.bidirectional else outputs[0]
        return steps, [fw.stack(parts) for parts in zip(*lasts, strict=True)]


def _reordered(states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]


def _lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, show = gates.chunk(4, -1)
    cell = M.Sigmoid(keep) * cell + M.Sigmoid(admit) * M.Tanh(candidate)
    return M.Sigmoid(show) * M.Tanh(cell), cell


@layer
class RNN(_Stack):
    """Run h = activation(W x + U h + b) over a sequence. Returns every output and the last state."""

    def __init__(
        self,
        input_size: InputSize,
        hidden_size: HiddenSize,
        num_layers: Depth = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: Bias = True,
        batch_first: BatchFirst = False,
        dropout: Between = 0.0,
        bidirectional: Bidirectional = False,
        *,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device=device, dtype=dtype)

    def _scan(self, steps: Tensor, first: Any, weights: Any, active: Any, reverse: bool, suffix: str) -> Any:
        return M.RNN(steps, *first, *weights, active, reverse, self.nonlinearity)


@layer
class GRU(_Stack):
    """Run gated recurrent units over a sequence. Returns every output and the last state."""

    gates = 3

    def _scan(self, steps: Tensor, first: Any, weights: Any, active: Any, reverse: bool, suffix: str) -> Any:
        return M.GRU(steps, *first, *weights, active, reverse)


@layer
class LSTM(_Stack):
    """Run long short-term memory over a sequence. Returns every output and the last states (h, c)."""

    gates = 4

    def __init__(
        self,
        input_size: InputSize,
        hidden_size: HiddenSize,
        num_layers: Depth = 1,
        bias: Bias = True,
        batch_first: BatchFirst = False,
        dropout: Between = 0.0,
        bidirectional: Bidirectional = False,
        proj_size: Annotated[int, Arg("Number of features that h is projected down to; 0 for none.", ge=0)] = 0,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        if proj_size >= hidden_size:
            raise ValueError(f"LSTM: proj_size ({proj_size}) must be less than hidden_size ({hidden_size})")
        self.proj_size = proj_size
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, device=device, dtype=dtype)

    def _state_sizes(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _scan(self, steps: Tensor, first: Any, weights: Any, active: Any, reverse: bool, suffix: str) -> Any:
        if not self.proj_size:
            return M.LSTM(steps, *first, *weights, active, reverse)
        weight_ih, weight_hh, bias_ih, bias_hh = weights
        inputs, (h, c), outputs = M.Linear(steps, weight_ih, bias_ih).unbind(0), first, {}
        for time in range(len(inputs))[:: -1 if reverse else 1]:
            wide, cell = _lstm_step(inputs[time] + M.Linear(h, weight_hh, bias_hh), c)
            narrow = M.Linear(wide, getattr(self, "weight_hr" + suffix), None)
            if active is not None:
                narrow, cell = M.Where(active[time], narrow, h), M.Where(active[time], cell, c)
            outputs[time], h, c = narrow, narrow, cell
        return fw.stack([outputs[time] for time in sorted(outputs)]), h, c


class _Cell(_Recurrence):
    """One step of a recurrence, on (batch, features) or (features)."""

    def __init__(
        self,
        input_size: InputSize,
        hidden_size: HiddenSize,
        bias: Bias = True,
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, (1, 2))
        states = self._first_states(hx, input.shape[:-1], input)
        from_input = M.Linear(input, self.weight_ih, self.bias_ih)
        return self._step(from_input, M.Linear(states[0], self.weight_hh, self.bias_hh), states[-1])


@layer
class RNNCell(_Cell):
    """Take one step of h = activation(W x + U h + b)."""

    def __init__(
        self,
        input_size: InputSize,
        hidden_size: HiddenSize,
        bias: Bias = True,
        nonlinearity: Nonlinearity = "tanh",
        device: OnDevice = None,
        dtype: OfType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    def _step(self, from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
        return (M.Tanh if self.nonlinearity == "tanh" else M.ReLU)(from_input + from_state)


@layer
class GRUCell(_Cell):
    """Take one step of a gated recurrent unit."""

    gates = 3

    def _step(self, from_input: Tensor, from_state: Tensor, h: Tensor) -> Tensor:
        sizes = [2 * self.hidden_size, self.hidden_size]
        (input_gates, input_news), (state_gates, state_news) = from_input.split(sizes, -1), from_state.split(sizes, -1)
        reset, keep = M.Sigmoid(input_gates + state_gates).chunk(2, -1)
        return M.Lerp(M.Tanh(input_news + reset * state_news), h, keep)


@layer
class LSTMCell(_Cell):
    """Take one step of long short-term memory. Returns the states (h, c)."""

    gates = 4

    def _state_sizes(self) -> tuple[int, ...]:
        return self.hidden_size, self.hidden_size

    def _step(self, from_input: Tensor, from_state: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        return _lstm_step(from_input + from_state, c)
