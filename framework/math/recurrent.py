"""Recurrent layers. The input's projection and the weights' gradients are large products outside the loop."""

from __future__ import annotations

from typing import Any

from framework.math.arithmetic import ReLU, ReLUBackward, Sigmoid, Tanh, Where
from framework.math.copies import Concat, zeros
from framework.math.loops import scan
from framework.math.normalization import check_floating
from framework.math.operand import Operand
from framework.math.products import Linear, check_same_type, transposed, weight_gradient
from framework.math.records import Composite, composite
from framework.math.views import Slice, Split, squeeze

Maybe = Operand | None


def _gates(x: Operand, count: int) -> Any:
    return Split(x, x.ndim - 1, (x.shape[-1] // count,) * count)


def _either(active: Maybe, new: Any, old: Any) -> Any:
    return new if active is None else Where(active, new, old)


def _carried(active: Maybe, back: Operand, slope: Operand) -> Any:
    """Past the end of its sequence, a state's gradient goes straight on."""
    return back if active is None else back + Where(active, 0, slope)


def _joined(first: Maybe, second: Maybe) -> Any:
    return first if second is None else second if first is None else first + second


def _states(history: Operand, reverse: bool, before: bool = False) -> Any:
    """The state after each time, or the one before it."""
    return Slice(history, 0, int(reverse == before), history.shape[0] - 1)


def _last(history: Operand, reverse: bool) -> Any:
    return squeeze(Slice(history, 0, 0 if reverse else history.shape[0] - 1, 1), 0)


def _or_zeros(grad: Maybe, like: Operand) -> Any:
    return zeros(like.shape, like) if grad is None else grad


def _check(name: str, gates: int, x: Operand, w_ih: Operand, w_hh: Operand, active: Maybe, *states: Operand) -> None:
    check_floating(name, x)
    check_same_type(name, x, w_ih, w_hh, *states)
    if (w_ih.ndim, w_hh.ndim) != (2, 2):
        raise RuntimeError(f"{name} expects matrices as weights, got {tuple(w_ih.shape)} and {tuple(w_hh.shape)}")
    if x.ndim != 3 or x.shape[0] == 0 or x.shape[2:] != w_ih.shape[1:]:
        raise RuntimeError(
            f"{name} expects at least one time of {w_ih.shape[-1]} input features, got shape {tuple(x.shape)}"
        )
    if active is not None and active.shape != (*x.shape[:2], 1):
        raise RuntimeError(f"{name} expects `active` of shape {(*x.shape[:2], 1)}, got {tuple(active.shape)}")
    hidden = w_hh.shape[-1]
    if w_hh.shape != (gates * hidden, hidden) or w_ih.shape[0] != gates * hidden:
        raise RuntimeError(
            f"{name} expects weights of {gates * hidden} rows, got {tuple(w_ih.shape)} and {tuple(w_hh.shape)}"
        )
    for state in states:
        if state.shape != (x.shape[1], hidden):
            raise RuntimeError(f"{name} expects a state of shape {(x.shape[1], hidden)}, got {tuple(state.shape)}")


@Composite
def _gru_step(h: Operand, projected: Operand, active: Maybe, w_hh: Operand, b_hh: Maybe) -> Any:
    given, recalled = _gates(projected, 3), _gates(Linear(h, w_hh, b_hh), 3)
    reset, keep = Sigmoid(given[0] + recalled[0]), Sigmoid(given[1] + recalled[1])
    fresh = Tanh(given[2] + reset * recalled[2])
    return _either(active, fresh + keep * (h - fresh), h), Concat([reset, keep, fresh, recalled[2]], 1)


@Composite
def _gru_step_back(carried: Operand, g: Operand, gates: Operand, h: Operand, active: Maybe, w_hh: Operand) -> Any:
    slope, (reset, keep, fresh, recalled) = carried + g, _gates(gates, 4)
    used = _either(active, slope, 0)
    of_fresh = used * (1 - keep) * (1 - fresh * fresh)
    of_reset, of_keep = of_fresh * recalled * reset * (1 - reset), used * (h - fresh) * keep * (1 - keep)
    of_recalled = Concat([of_reset, of_keep, of_fresh * reset], 1)
    back = Linear(of_recalled, transposed(w_hh), None) + used * keep
    return _carried(active, back, slope), Concat([of_reset, of_keep, of_fresh], 1), of_recalled


@Composite
def _lstm_step(h: Operand, c: Operand, projected: Operand, active: Maybe, w_hh: Operand) -> Any:
    admit, forget, fresh, emit = _gates(Linear(h, w_hh, None) + projected, 4)
    admit, forget, fresh, emit = Sigmoid(admit), Sigmoid(forget), Tanh(fresh), Sigmoid(emit)
    cell = forget * c + admit * fresh
    squashed = Tanh(cell)
    return (
        _either(active, emit * squashed, h),
        _either(active, cell, c),
        Concat([admit, forget, fresh, emit, squashed], 1),
    )


@Composite
def _lstm_step_back(
    carried: Operand, of_c: Operand, g: Operand, gates: Operand, c: Operand, active: Maybe, w_hh: Operand
) -> Any:
    slope, (admit, forget, fresh, emit, squashed) = carried + g, _gates(gates, 5)
    used = _either(active, slope, 0)
    of_cell = _either(active, of_c, 0) + used * emit * (1 - squashed * squashed)
    parts = [
        of_cell * fresh * admit * (1 - admit),
        of_cell * c * forget * (1 - forget),
        of_cell * admit * (1 - fresh * fresh),
        used * squashed * emit * (1 - emit),
    ]
    of_gates, of_last_c = Concat(parts, 1), _carried(active, of_cell * forget, of_c)
    return _carried(active, Linear(of_gates, transposed(w_hh), None), slope), of_last_c, of_gates


@Composite
def _rnn_step(h: Operand, projected: Operand, active: Maybe, w_hh: Operand, *, nonlinearity: str) -> Any:
    return (_either(active, (ReLU if nonlinearity == "relu" else Tanh)(Linear(h, w_hh, None) + projected), h),)


@Composite
def _rnn_step_back(carried: Operand, g: Operand, h: Operand, active: Maybe, w_hh: Operand, *, nonlinearity: str) -> Any:
    slope = carried + g
    inner = _either(active, ReLUBackward(slope, h) if nonlinearity == "relu" else slope * (1 - h * h), 0)
    return _carried(active, Linear(inner, transposed(w_hh), None), slope), inner


@composite
def GRU(
    x: Operand, h0: Operand, w_ih: Operand, w_hh: Operand, b_ih: Maybe, b_hh: Maybe, active: Maybe, *, reverse: bool
) -> Any:
    """Run a GRU over (time, batch, features), and give every state and the last. Where not `active`, a state stays."""
    _check("GRU", 3, x, w_ih, w_hh, active, h0)
    history, gates = scan(_gru_step, [h0], [Linear(x, w_ih, b_ih), active], [w_hh, b_hh], reverse)
    return _states(history, reverse), _last(history, reverse), history, gates


@composite
def LSTM(
    x: Operand,
    h0: Operand,
    c0: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b_ih: Maybe,
    b_hh: Maybe,
    active: Maybe,
    *,
    reverse: bool,
) -> Any:
    """Run an LSTM over (time, batch, features), and give every output, the last one and the last cell."""
    _check("LSTM", 4, x, w_ih, w_hh, active, h0, c0)
    history, cells, gates = scan(_lstm_step, [h0, c0], [Linear(x, w_ih, _joined(b_ih, b_hh)), active], [w_hh], reverse)
    return _states(history, reverse), _last(history, reverse), _last(cells, reverse), history, cells, gates


@composite
def RNN(
    x: Operand,
    h0: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b_ih: Maybe,
    b_hh: Maybe,
    active: Maybe,
    *,
    reverse: bool,
    nonlinearity: str,
) -> Any:
    """Run a "tanh" or "relu" recurrence over (time, batch, features), and give every state and the last."""
    _check("RNN", 1, x, w_ih, w_hh, active, h0)
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f'nonlinearity must be "tanh" or "relu", got {nonlinearity!r}')
    (history,) = scan(_rnn_step, [h0], [Linear(x, w_ih, _joined(b_ih, b_hh)), active], [w_hh], reverse, nonlinearity)
    return _states(history, reverse), _last(history, reverse), history


def _outer_gradients(
    x: Operand, before: Operand, w_ih: Operand, of_given: Operand, of_recalled: Operand
) -> tuple[Any, ...]:
    """Those of the input, the two weights and the two biases."""
    weights = weight_gradient(of_given, x), weight_gradient(of_recalled, before)
    return Linear(of_given, transposed(w_ih), None), *weights, of_given, of_recalled


def _gru_gradient(
    g: Maybe,
    g2: Maybe,
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    active: Maybe,
    out3: Operand,
    out4: Operand,
    reverse: bool,
) -> Any:
    before = _states(out3, reverse, before=True)
    carries, sequences = [_or_zeros(g2, _last(out3, reverse))], [_or_zeros(g, before), out4, before, active]
    of_h, of_given, of_recalled = scan(_gru_step_back, carries, sequences, [w_hh], not reverse)
    of_x, *others = _outer_gradients(x, before, w_ih, of_given, of_recalled)
    return of_x, _last(of_h, not reverse), *others


def _lstm_gradient(
    g: Maybe,
    g2: Maybe,
    g3: Maybe,
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    active: Maybe,
    out4: Operand,
    out5: Operand,
    out6: Operand,
    reverse: bool,
) -> Any:
    before, carries = _states(out4, reverse, before=True), [_or_zeros(each, _last(out4, reverse)) for each in (g2, g3)]
    sequences = [_or_zeros(g, before), out6, _states(out5, reverse, before=True), active]
    of_h, of_c, of_gates = scan(_lstm_step_back, carries, sequences, [w_hh], not reverse)
    of_x, *others = _outer_gradients(x, before, w_ih, of_gates, of_gates)
    return of_x, _last(of_h, not reverse), _last(of_c, not reverse), *others


def _rnn_gradient(
    g: Maybe,
    g2: Maybe,
    x: Operand,
    w_ih: Operand,
    w_hh: Operand,
    active: Maybe,
    out3: Operand,
    reverse: bool,
    nonlinearity: str,
) -> Any:
    after = _states(out3, reverse)
    carries, sequences = [_or_zeros(g2, _last(out3, reverse))], [_or_zeros(g, after), after, active]
    of_h, inner = scan(_rnn_step_back, carries, sequences, [w_hh], not reverse, nonlinearity)
    of_x, *others = _outer_gradients(x, _states(out3, reverse, before=True), w_ih, inner, inner)
    return of_x, _last(of_h, not reverse), *others


GRU.differentiate(_gru_gradient, tracked_outputs=2, first_order_only=True)
LSTM.differentiate(_lstm_gradient, tracked_outputs=3, first_order_only=True)
RNN.differentiate(_rnn_gradient, tracked_outputs=2, first_order_only=True)
