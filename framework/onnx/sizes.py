"""Find the formula by which a number follows the sizes of tensors, from its values in several traces."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

# A formula is a number, a list of integers, ("Size", position among the known sizes), or (ONNX operator, *formulas).
Formula = Any

MOST_FACTORS = 4
MOST_DIVISOR = 64
MOST_PERIOD = 8
MOST_SIZES = 12  # searched in combinations; the inputs' come first


def solve(wanted: np.ndarray, sizes: Sequence[np.ndarray]) -> Formula | None:
    """The simplest formula that gives `wanted` in every trace: int64 if those are whole numbers, else float64."""
    for position, size in enumerate(sizes):
        if np.array_equal(size, wanted):
            return "Size", position
    if not np.all(abs(wanted) < 2**53):
        return None
    fits: list[Callable[..., Any]] = [_power, _real_line]
    if np.all(wanted % 1 == 0):
        wanted, fits = wanted.astype(np.int64), [_line, _staircase, _clipped, _cycle]
    terms = list(_terms(sizes))
    for fit in fits:
        for values, term in terms:
            if formula := fit(wanted, values, term):
                return formula
    return None


def _terms(sizes: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Formula]]:
    """Sizes, their products, and the sums and differences of two. None is the same in all traces."""
    terms: list[tuple[np.ndarray, Formula]] = [(size, ("Size", position)) for position, size in enumerate(sizes)]
    yield from terms
    for count in range(2, MOST_FACTORS + 1):
        for (values, term), *others in combinations_with_replacement(terms[: MOST_SIZES * 2 // count], count):
            for more, factor in others:
                values, term = values * more, ("Mul", term, factor)
            yield values, term
    for (a, first), (b, second) in combinations(terms[:MOST_SIZES], 2):
        yield from (
            pair for pair in [(a + b, ("Add", first, second)), (a - b, ("Sub", first, second))] if np.ptp(pair[0])
        )


def _scaled(term: Formula, slope: int, offset: Any) -> Formula:
    term = term if slope == 1 else ("Mul", term, slope)
    return ("Add", term, int(offset)) if offset else term


def _slope(wanted: np.ndarray, values: np.ndarray) -> float:
    low, high = values.argmin(), values.argmax()
    return float((wanted[high] - wanted[low]) / (values[high] - values[low]))


def _line(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    slope = round(_slope(wanted, values))
    offsets = wanted - slope * values
    return None if np.ptp(offsets) else _scaled(term, slope, offsets[0])


def _staircase(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    """(slope * term + offset) // divisor, where the traces leave no remainder, or no doubt about the offset."""
    ratio = _slope(wanted, values)
    for divisor in range(2, MOST_DIVISOR + 1):
        slope = round(ratio * divisor)
        offsets = wanted * divisor - slope * values
        if slope and np.ptp(offsets) in (0, divisor - 1):
            line = _scaled(term, slope, offsets.max())
            return "Div", ("Sub", line, ("Mod", line, divisor)), divisor  # ONNX's Div alone would round towards zero.
    return None


def _clipped(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    """A line that stops at a bound, as the ends of a slice do. The traces must leave just one such line."""
    low, high = int(wanted.min()), int(wanted.max())
    lines = {(slope, offset) for slope in (1, -1) for offset in (wanted - slope * values).tolist()}
    fitting = [
        (slope, offset) for slope, offset in lines if np.all((slope * values + offset).clip(low, high) == wanted)
    ]
    if len(fitting) != 1:
        return None
    ((slope, offset),) = fitting
    formula, line = _scaled(term, slope, offset), slope * values + offset
    formula = ("Max", formula, low) if line.min() < low else formula
    return ("Min", formula, high) if line.max() > high else formula


def _cycle(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    """A pattern that repeats and may rise, as padding up to a multiple does. Each part of it must be seen twice."""
    for period in range(2, MOST_PERIOD + 1) if values.min() >= 0 else ():
        rise = round(_slope(wanted, values) * period)
        rests, table = wanted - values // period * rise, np.zeros(period, np.int64)
        table[values % period] = rests
        if np.all(table[values % period] == rests) and np.bincount(np.unique(values) % period, None, period).min() > 1:
            return "Add", ("Mul", ("Div", term, period), rise), ("Gather", table.tolist(), ("Mod", term, period))
    return None


def _real_line(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    slope = _slope(wanted, values)
    offset = float((wanted - slope * values)[abs(values).argmin()])
    fits = np.allclose(slope * values + offset, wanted, rtol=1e-12, atol=1e-12)
    return ("Add", ("Mul", ("Double", term), slope), offset) if fits else None


def _power(wanted: np.ndarray, values: np.ndarray, term: Formula) -> Formula | None:
    """A multiple of a power, such as one over the square root of a length."""
    for exponent in (1.0, -1.0, 0.5, -0.5) if values.min() > 0 else ():
        factors = wanted / values**exponent
        if np.allclose(factors, factors[0], rtol=1e-7, atol=0):  # Some were rounded to float32.
            return "Mul", ("Pow", ("Double", term), exponent), float(np.median(factors))
    return None
