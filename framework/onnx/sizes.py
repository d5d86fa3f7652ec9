"""Numbers that follow named sizes. They record their arithmetic, and leave every other use to a judge."""

from __future__ import annotations

import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import permutations
from numbers import Integral, Real
from typing import Any

from framework.devices.blob import MOST_ELEMENTS
from framework.dim import Dim, larger, varies

Product = tuple[int, ...]  # the keys of its factors, sorted
Terms = dict[Product, int]  # a polynomial: the coefficient of each product
Point = tuple[tuple[str, int], ...]  # a value for each name

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": math.pow,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "<": operator.lt,
    "==": operator.eq,
}


def _plain(number: Any) -> Any:
    return number if varies(number) else int(number) if isinstance(number, Integral) else float(number)


def _binary(on_integers: Callable[..., Any] | None, op: str | None, swap: bool = False) -> Callable[..., Any]:
    def method(self: Formula, other: Any) -> Any:
        if not isinstance(other, Real):
            return NotImplemented
        a, b = (_plain(other), self) if swap else (self, _plain(other))
        if on_integers and isinstance(a, int) and isinstance(b, int):
            return on_integers(self.judge, a, b)
        if op == "/" and key_of(a) == key_of(b):
            return 1.0
        return Formula(self.judge, op, a, b) if op else self.judge.refuse(self, "divides a fraction of it")

    return method


def _comparison(op: str, swap: bool = False, negate: bool = False) -> Callable[..., Any]:
    def method(self: Formula, other: Any = 0) -> Any:
        if not isinstance(other, Real):
            return NotImplemented
        a, b = (_plain(other), self) if swap else (self, _plain(other))
        answer = _settled(op, a, b)
        if answer is None:
            answer = self.judge.decide(Formula(self.judge, op, a, b), sys._getframe(1))
        return answer != negate

    return method


def _refusal(use: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.judge.refuse(self, use)


# Polynomials, in which equal sizes have one form however they were computed.


def _terms(number: Any) -> Terms:
    if not varies(number):
        return {(): number} if number else {}
    return number.terms or {(number.key,): 1}  # type: ignore[no-any-return]


def _polynomial(judge: Any, terms: Iterable[tuple[Product, int]]) -> Any:
    total: Counter[Product] = Counter()
    for product, coefficient in terms:
        total[tuple(sorted(product))] += coefficient
    kept = {product: coefficient for product, coefficient in sorted(total.items()) if coefficient}
    if not any(kept):
        return kept.get((), 0)
    (first, *others), coefficients = kept, kept.values()
    if not others and len(first) == 1 and 1 in coefficients:
        return judge.factors[first[0]]
    return judge.factors[Size(judge, "sum", terms=kept).key]  # The first of its kind may know its bounds.


def _add(judge: Any, a: Any, b: Any) -> Any:
    return _polynomial(judge, [*_terms(a).items(), *_terms(b).items()])


def _multiply(judge: Any, a: Any, b: Any) -> Any:
    return _polynomial(judge, [(x + y, c * d) for x, c in _terms(a).items() for y, d in _terms(b).items()])


def _divide(judge: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """`divmod`, by long division as far as that goes."""

    def rank(term: tuple[Product, int]) -> tuple[int, Product]:
        return len(term[0]), term[0]

    if not _terms(b):
        raise ZeroDivisionError(f"{a} is divided by zero")
    (leading, divisor), quotient, rest = max(_terms(b).items(), key=rank), 0, a
    while parts := [
        (tuple((Counter(product) - Counter(leading)).elements()), coefficient // divisor)
        for product, coefficient in sorted(_terms(rest).items(), key=rank)
        if Counter(leading) <= Counter(product) and coefficient // divisor and not (product and coefficient % divisor)
    ]:
        part = _polynomial(judge, parts[-1:])
        quotient, rest = quotient + part, rest - part * b
    if not _terms(rest) or (least(rest) >= 0 and least(b - rest) > 0):
        return quotient, rest
    return quotient + Size(judge, "//", rest, b), Size(judge, "%", rest, b)


def _power(judge: Any, base: Any, exponent: Any) -> Any:
    if varies(exponent):
        judge.refuse(exponent, "raises an integer to its power")
    return math.prod([base] * exponent) if exponent >= 0 else Formula(judge, "**", base, exponent)


# Bounds, which settle most comparisons.


def least(number: Any) -> Any:
    """A number that this one is never below, where every named size is at least 1."""
    return number.least if varies(number) else number


def most(number: Any) -> Any:
    return -least(-number)


def _choices(size: Any) -> list[tuple[int, Size]]:
    """The terms that are a multiple of one min or max."""
    terms = [(c, size.judge.factors[product[0]]) for product, c in _terms(size).items() if len(product) == 1]
    return [(c, factor) for c, factor in terms if factor.op in ("min", "max")]


def _product_range(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    corners = [x and y and x * y for x in a for y in b]
    return min(corners), max(corners)


def _least_if_rising(summands: list[tuple[int, list[Size]]]) -> Any:
    """A sum's value where each factor is least, if it only rises from there, as b*t - b does."""
    if any(x.least == -math.inf for _, factors in summands for x in factors):
        return -math.inf
    shifted: Counter[Product] = Counter()  # the polynomial in each factor's distance from its least
    for coefficient, factors in summands:
        terms = Counter[Product]({(): coefficient})
        for x in factors:
            raised = {(*product, x.key): c for product, c in terms.items()}
            terms = Counter({product: c * x.least for product, c in terms.items()})
            terms.update(raised)
        shifted.update(terms)
    lowest = shifted.pop(())
    return lowest if min(shifted.values()) >= 0 else -math.inf


def _settled(op: str, a: Any, b: Any) -> bool | None:
    """The answer to `a < b` or `a == b`, if it is the same at all sizes."""
    if not (isinstance(a, int) and isinstance(b, int)):
        return op == "==" if key_of(a) == key_of(b) else None
    low, high = least(a - b), least(b - a)
    if op == "<":
        return True if high > 0 else False if low >= 0 else None
    return False if low > 0 or high > 0 else True if low == high == 0 else None


def key_of(number: Any) -> Any:
    """Equal for two numbers if they are known to be the same at all sizes."""
    return ("key", number.key) if varies(number) else number


def value_at(number: Any, point: Point) -> Any:
    return number.at(point) if varies(number) else number


def _enclosed(number: Any) -> str:
    return str(number) if getattr(number, "op", "name") in ("name", "min", "max") else f"({number})"


@Real.register
class Formula(Dim):
    """A float that follows named sizes: `op` applied to `operands`. Equal formulas have one `key` in every run."""

    __array_priority__ = 100  # so that `np.float32(2) * size` comes here

    def __init__(self, judge: Any, op: str, *operands: Any, terms: Terms | None = None) -> None:
        self.judge, self.op, self.operands, self.terms = judge, op, operands, terms or {}
        self.key = hash(repr((op, terms, *map(key_of, operands))))
        judge.factors.setdefault(self.key, self)
        self._values: dict[Point, Any] = {}
        parts = [x for x in operands if varies(x)] + [x for _, factors in self.summands() for x in factors]
        self.names: frozenset[str] = frozenset(operands if op == "name" else ()).union(*(x.names for x in parts))

    def summands(self) -> list[tuple[int, list[Size]]]:
        return [(factor, [self.judge.factors[key] for key in product]) for product, factor in self.terms.items()]

    def at(self, point: Point) -> Any:
        """The value at these sizes."""
        if point not in self._values:
            if self.op == "name":
                value: Any = dict(point)[self.operands[0]]
            elif self.op == "sum":
                value = sum(c * math.prod(x.at(point) for x in factors) for c, factors in self.summands())
            else:
                try:
                    value = _OPERATIONS[self.op](*(value_at(x, point) for x in self.operands))
                except (ArithmeticError, ValueError):  # The model fails at this point.
                    value = math.nan
            self._values[point] = value
        return self._values[point]

    @cached_property
    def text(self) -> str:
        if self.op == "sum":
            products = ([c, *xs] if c != 1 or not xs else xs for c, xs in self.summands()[::-1])
            text = " + ".join("*".join(map(_enclosed, each)) for each in products).replace("-1*", "-")
        elif self.op in ("min", "max"):
            text = f"{self.op}{self.operands}"
        else:
            text = f" {self.op} ".join(map(str if self.op in ("<", "==") else _enclosed, self.operands))
        return text.replace("+ -", "- ") if len(text) < 200 else f"a formula of {' and '.join(sorted(self.names))}"

    def __format__(self, spec: str = "") -> str:
        return self.text

    def __hash__(self) -> int:
        return self.judge.hash_of(self, sys._getframe(1))  # type: ignore[no-any-return]

    def __floor__(self) -> Any:
        """Only where the floats are exact enough for whole-number arithmetic to give the same."""
        a, b = sorted(self.operands, key=lambda x: self.op == "*" and not varies(x))
        if self.op == "*" and isinstance(a, int) and type(b) is float and abs(math.frexp(b)[0]) == 0.5:
            numerator, denominator = b.as_integer_ratio()  # a power of two
            return a * numerator // denominator
        if self.op in ("*", "/") and all(isinstance(x, int) or (type(x) is float and x.is_integer()) for x in (a, b)):
            a, b = (x if varies(x) else int(x) for x in (a, b))
            return a * b if self.op == "*" else a // b
        self.judge.refuse(self, "rounds it; use // and %")

    def __ceil__(self) -> Any:
        return -math.floor(Formula(self.judge, self.op, -self.operands[0], self.operands[1]))

    def __abs__(self) -> Any:
        return self.extreme(max, -self)

    def extreme(self, choice: Any, other: Any) -> Any:
        a, b = sorted((self, _plain(other)), key=lambda x: repr(key_of(x)))
        if not (isinstance(a, int) and isinstance(b, int)):
            return Formula(self.judge, choice.__name__, a, b)
        for low, high in (a, b), (b, a):
            if least(high - low) >= 0:
                return low if choice is min else high
        # max(max(t - 2, 0) - 2, 0) is max(t - 4, 0), so a run of slices keeps a short formula.
        for inner in (size for c, size in _choices(self) if c == 1 and size.op == choice.__name__ == "max"):
            for kept, dropped in permutations(self - inner + x for x in inner.operands):
                if least(other - dropped) >= 0:
                    return larger(kept, other)
        return Size(self.judge, choice.__name__, a, b)

    def __neg__(self) -> Any:
        return self * -1

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __pos__ = __deepcopy__
    __repr__ = __format__
    __class__ = property(lambda self: float)  # type: ignore[assignment]  # for isinstance()

    __add__, __radd__ = _binary(_add, "+"), _binary(_add, "+", swap=True)
    __sub__, __rsub__ = (_binary(lambda judge, a, b: _add(judge, a, -b), "-", swap) for swap in (False, True))
    __mul__, __rmul__ = _binary(_multiply, "*"), _binary(_multiply, "*", swap=True)
    __truediv__, __rtruediv__ = _binary(None, "/"), _binary(None, "/", swap=True)
    __pow__, __rpow__ = _binary(_power, "**"), _binary(_power, "**", swap=True)
    __divmod__, __rdivmod__ = _binary(_divide, None), _binary(_divide, None, swap=True)
    __floordiv__, __rfloordiv__ = (_binary(lambda *xs: _divide(*xs)[0], None, swap) for swap in (False, True))
    __mod__, __rmod__ = (_binary(lambda *xs: _divide(*xs)[1], None, swap) for swap in (False, True))
    __lt__, __gt__ = _comparison("<"), _comparison("<", swap=True)
    __ge__, __le__ = _comparison("<", negate=True), _comparison("<", swap=True, negate=True)
    __eq__, __ne__ = _comparison("=="), _comparison("==", negate=True)
    __bool__ = __ne__

    __index__ = _refusal("turns it into a plain integer, as len(), range(), a loop or a list's index do")
    __int__ = __trunc__ = __round__ = _refusal("turns it into a plain integer")
    __float__ = _refusal("turns it into a plain float, as the math module does; write `size ** 0.5` and the like")
    __array__ = _refusal("gives it to NumPy; use fw.arange and other tensor functions")
    __reduce_ex__ = _refusal("needs it as a plain number")


@Integral.register
class Size(Formula):
    """An integer that follows named sizes: a "name", a "sum" of products, or `//`, `%`, `min` or `max` of two."""

    __class__ = property(lambda self: int)  # type: ignore[assignment]
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = _refusal("uses its bits")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = bit_length = bit_count = __and__
    __floor__ = __ceil__ = __trunc__ = Formula.__pos__

    @cached_property
    def _range(self) -> tuple[Any, Any]:
        """The least and the most of a size that is no sum."""
        if self.op == "name":
            return 1, MOST_ELEMENTS
        (a, b), (c, d) = ((least(x), most(x)) for x in self.operands)
        if self.op in ("min", "max"):
            return _OPERATIONS[self.op](a, c), _OPERATIONS[self.op](b, d)
        if c < 0:
            return -math.inf, math.inf
        if self.op == "%":
            return 0, min(d - 1, b) if a >= 0 else d - 1
        c, d = max(c, 1), max(d, 1)  # At 0 the model fails.
        low = a if a == -math.inf else a // c if a < 0 else 0 if d == math.inf else a // d
        return low, b if b == math.inf else b // c if b >= 0 else -1

    @cached_property
    def least(self) -> Any:
        if self.op != "sum":
            return self._range[0]
        summands = self.summands()
        found = sum(reduce(_product_range, (x._range for x in factors), (c, c))[0] for c, factors in summands)
        found = max(found, _least_if_rising(summands))
        # A lone min or max is one of its operands, which may cancel other terms: t - min(t, 9) is never negative.
        for c, chosen in _choices(self):
            inner = {key for x in chosen.operands for product in _terms(x) for key in product}
            if any(inner.intersection(product) for product in self.terms):
                cases = [least(self + c * (x - chosen)) for x in chosen.operands]
                return max(found, max(cases) if (chosen.op == "max") == (c > 0) else min(cases))
        return found
