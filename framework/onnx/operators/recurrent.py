"""Recurrent operators, on the math layer's loops."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import framework as fw
from framework import Tensor
from framework import math as M
from framework.onnx.errors import UnsupportedError
from framework.onnx.operators.entries import operator

Maybe = Tensor | None
Direction = Literal["forward", "reverse", "bidirectional"]

# For each of the math layer's gates, its place among ONNX's.
GATE_ORDERS = {"GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1), "RNN": (0,)}


def _run(
    name: str,
    cell: Callable[..., Any],
    x: Tensor,
    weights: Sequence[Maybe],
    lengths: Maybe,
    firsts: Sequence[Maybe],
    direction: str,
    layout: int,
) -> list[Tensor]:
    """Run `cell` in each direction, on (time, batch, features), and stack the outputs and last states."""
    (w, r, bias), order, active = weights, GATE_ORDERS[name], None
    assert w is not None and r is not None
    if layout:
        x, firsts = x.transpose(0, 1), [None if first is None else first.transpose(0, 1) for first in firsts]
    if lengths is not None:
        active = M.Iota(x.shape[0], x.device).reshape(-1, 1, 1) < lengths.reshape(-1, 1)

    def reordered(stacked: Tensor) -> Tensor:
        gates = stacked.chunk(len(order))
        return fw.cat([gates[gate] for gate in order])

    results = []
    for side in range(1 + (direction == "bidirectional")):
        states = [x.new_zeros(x.shape[1], r.shape[2]) if first is None else first[side] for first in firsts]
        biases = [None, None] if bias is None else map(reordered, bias[side].chunk(2))
        reverse = side == 1 or direction == "reverse"
        output, *lasts = cell(x, *states, reordered(w[side]), reordered(r[side]), *biases, active, reverse)
        results.append([output if active is None else M.Where(active, output, 0), *lasts[: len(states)]])
    outputs, *lasts = zip(*results, strict=True)
    output = fw.stack(outputs, 1)
    return [output.permute(2, 0, 1, 3) if layout else output, *(fw.stack(last, layout) for last in lasts)]


def _check_activations(name: str, given: list[str] | None, *supported: list[str]) -> None:
    if given and not any(given in (each, each * 2) for each in supported):
        raise UnsupportedError(f"{name} supports the activations {' or '.join(map(str, supported))}, got {given}")


def _gru_with_early_reset(
    x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any, b_hh: Any, active: Maybe, reverse: bool
) -> tuple[Tensor, Tensor]:
    """The variant that resets the state before its product. The math layer has only the other, so this is unrolled."""
    size, outputs = h.shape[1], [h] * len(x)
    given = M.Linear(x, w_ih, None if b_ih is None else b_ih + b_hh).unbind(0)
    for time in range(len(x))[:: -1 if reverse else 1]:
        reset, keep = M.Sigmoid(given[time][:, :-size] + M.Linear(h, w_hh[:-size], None)).chunk(2, 1)
        new = M.Lerp(M.Tanh(given[time][:, -size:] + M.Linear(reset * h, w_hh[-size:], None)), h, keep)
        h = outputs[time] = new if active is None else M.Where(active[time], new, h)
    return fw.stack(outputs), h


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    """Run gated recurrent units over a sequence."""
    _check_activations("GRU", activations, ["Sigmoid", "Tanh"])
    cell = M.GRU if linear_before_reset else _gru_with_early_reset
    return _run("GRU", cell, x, (w, r, bias), lengths, [h], direction, layout)


@operator("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    c: Maybe = None,
    peepholes: Maybe = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    """Run long short-term memory over a sequence."""
    _check_activations("LSTM", activations, ["Sigmoid", "Tanh", "Tanh"])
    if peepholes is not None:
        raise UnsupportedError("LSTM with peepholes is not supported")
    return _run("LSTM", M.LSTM, x, (w, r, bias), lengths, [h, c], direction, layout)


@operator("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    *,
    activations: list[str] | None = None,
    direction: Direction = "forward",
    hidden_size: int = 0,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    """Run a plain recurrence over a sequence."""
    _check_activations("RNN", activations, ["Tanh"], ["Relu"])
    nonlinearity = activations[0].lower() if activations else "tanh"
    return _run("RNN", lambda *args: M.RNN(*args, nonlinearity), x, (w, r, bias), lengths, [h], direction, layout)
