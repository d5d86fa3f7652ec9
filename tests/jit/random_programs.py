"""Seeded random programs, as Python source that runs under fusegrad and under PyTorch alike.

`python tests/jit/random_programs.py FIRST COUNT [torch]` checks a range of seeds, and prints the shortest form that
it finds of each program that fails.
"""

import contextlib
import math
import random
import re
import sys
import warnings
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

import framework as fw
import layers.functional as F
from framework.graph import cuts, slices

MOST_ELEMENTS = 400_000
TOLERANCES = {"float16": 2e-2, "float32": 3e-4, "float64": 1e-9}  # of the largest value; the narrowest type decides
# PyTorch saves other tensors for some gradients, and lets some bad calls pass if they have no elements.
STRICTER = "modified by an inplace operation|needs floating-point elements|leaves nothing of an input"
NUDGES = {"float16": 2e-3, "float32": 3e-6, "float64": 1e-12}

UNARY = (
    "{a}.tanh()", "{a}.sigmoid()", "{a}.relu()", "-{a}", "{a}.abs()", "{a}.sin()", "({a} * {a} + 1).sqrt()",
    "{a}.clamp(-2, 2).exp()", "F.gelu({a})", "{a} * 0.5 + 0.25", "{a}.clone()", "{a} ** 2", "{a}.detach()",
    "{a}.contiguous()", "fw.zeros_like({a})", "{a}.softmax({d})", "{a}.log_softmax({d})", "{a}.cumsum({d})",
    "{a} - {a}.mean({d}, keepdim=True)", "{a} / ({a}.abs().sum({d}, keepdim=True) + 1)", "{a}.flip({d})",
    "{a}.roll(1, {d})", "fw.cat([{a}, {a} * 2], {d})", "fw.stack([{a}, {a}.cos()], {d})", "{a}.to(fw.{float})",
    "({a} * 3).long()", "{a} > 0.1", "{a}.sort({d})[0]", "{a}.tril()", "{a}.repeat_interleave(2, {d})",
)  # fmt: skip
BINARY = (
    "{a} + {b}", "{a} * {b}", "{a} - {b}", "{a} / ({b} * {b} + 1)", "fw.maximum({a}, {b})",
    "fw.where({b} > 0.1, {a}, {b})", "{a} * {b} + {a}", "{a}.masked_fill({b} > 0.2, 0.5)",
    "fw.cat([{a}, {b}.expand_as({a})], {d})", "({a} * {b}).sum({d})",
)  # fmt: skip
REDUCTIONS = (
    "{a}.sum({ds}, keepdim={flag})", "{a}.mean({ds}, keepdim={flag})", "{a}.amax({ds}, keepdim={flag})", "{a}.mean()",
    "{a}.min({d})[0]", "{a}.var({ds}, correction=0, keepdim={flag})", "{a}.logsumexp({d})", "{a}.tanh().prod({d})",
    "({a} + ramp({a})).argmax({d})", "({a} > 0.3).any({d})",
)  # fmt: skip
VIEWS = (
    "{a}.permute({order})", "{a}.transpose({d}, -1)", "{a}[{slices}]", "{a}[{slices}]", "{a}.reshape({shape})",
    "{a}.reshape({shape})", "{a}.flatten()", "{a}.unsqueeze({d})", "{a}.select({d}, {i})", "{a}.narrow({d}, {i}, 1)",
    "{a}.expand(2, *{a}.shape)", "{a}.unfold({d}, 2, {step})", "{a}.diagonal()",
)  # fmt: skip
WRITES = (
    "{a}.add_({b})", "{a}.mul_({b})", "{a}.copy_({b})", "{a}.zero_()", "{a}.mul_(0.5)", "{a}.tanh_()",
    "{a}[{slices}] = 0.75", "{a}[{slices}] *= 2", "{a}[{slices}] = {b}[{slices}]", "{a}.copy_({a}.flip({d}))",
    "{a}.sub_({a}.mean({d}, keepdim=True))", "{a}.select({d}, {i}).add_({b}.sum())", "{a}.lerp_({b}, 0.25)",
    "{a}.masked_fill_({b} > 0, -1)", "{a}.copy_({a}.softmax({d}))", "{a}.select({d}, {i}).copy_({a}.sum({d}))",
    "{a}.copy_({a}.transpose({d}, -1).clone())",
)  # fmt: skip


@dataclass(frozen=True)
class Program:
    """`inputs` run eagerly, then `lines` are the step. `kept` are the names that outlive it."""

    inputs: tuple[str, ...]
    lines: tuple[str, ...]
    kept: tuple[str, ...]
    calls: int = 1
    cramped: bool = False
    threads: int = 0  # if not 0, results on this many must have the same bits

    def __str__(self):
        options = {name: getattr(self, name) for name in ("kept", "calls", "cramped", "threads")}
        return "\n".join([*self.inputs, "# step", *self.lines, f"# {options}"])

    @property
    def narrowest(self):
        text = re.sub(r"long|argmax|>", "float32", str(self))  # what integers and flags are promoted to
        return next((name for name in TOLERANCES if name in text), "float64")


def namespace(library, functional, nudge=0.0, draw=0):
    """What a program's source may name. Floats can be nudged, to see whether rounding decides a result."""

    def floats(seed, shape, dtype, requires_grad=False):
        values = np.random.default_rng(seed).uniform(-1, 1, shape)
        values = values * (1 + nudge * np.random.default_rng([seed, draw]).standard_normal(shape))
        return library.tensor(np.asarray(values, dtype), requires_grad=requires_grad)

    def integers(seed, shape, high):
        return library.tensor(np.asarray(np.random.default_rng(seed).integers(0, high, shape)))

    def ramp(like):
        """Differs at every place, to part elements that would tie but for rounding, however the inputs are nudged."""
        return library.tensor(np.random.default_rng(0).uniform(0, 1, tuple(like.shape)))

    return {"ramp": ramp, "fw": library, "F": functional, "floats": floats, "integers": integers}


def overlaps(tensor):
    """Whether elements share memory, which leaves a write to them undefined."""
    places = sum(np.ix_(*(np.arange(n) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))))
    return np.unique(places).size < tensor.numel()


class Writer:
    """Proposes lines and runs them at once, which tells it the shapes. A line that is refused is left out."""

    def __init__(self, seed, library, functional):
        self.rng, self.library, self.values = random.Random(seed), library, namespace(library, functional)
        self.inputs, self.lines, self.names = [], [], []
        self.floats = self.rng.choice([["float64"]] * 3 + [["float32"]] * 3 + [["float32", "float64"]] * 2)
        self.casts = [*self.floats, *["float16"] * (self.rng.random() < 0.05)]
        self.sizes = self.rng.choice(
            [(2, 3, 4), (1, 2, 3, 5), (4, 4, 8), (0, 1, 2, 3, 3), (3, 7, 16, 17), (2, 8, 32, 64), (1, 5, 33, 128, 300)]
        )
        self.trains = self.rng.random() < 0.6

    def write(self):
        rng = self.rng
        kinds = [UNARY, BINARY, REDUCTIONS, VIEWS, WRITES, self.indexing, self.network, self.derivative]
        weights, rank, chained = [rng.choice([1, 2, 4]) for _ in kinds], rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 4]), 0.4
        if rng.random() < 0.3:  # one layer after another, as in a model
            weights, rank, chained = [3, 3, 0.2, 1, 1, 0.3, 10, 0.3], rng.choice([2, 3, 4, 4]), 0.95
        while math.prod(shape := tuple(rng.choice(self.sizes) for _ in range(rank))) > MOST_ELEMENTS // 4:
            pass
        latest = self.fresh(rng.choice([(70_001,), (40_000, 3), (5, 33_000)]) if rng.random() < 0.03 else shape)
        if rng.random() < 0.4:
            self.attempt(self.fill(rng.choice(VIEWS), latest), self.inputs)  # an input that aliases another
        for _ in range(rng.randint(4, 26)):
            kind, name = rng.choices(kinds, weights)[0], latest if rng.random() < chained else rng.choice(self.names)
            line = self.fill(rng.choice(kind), name) if isinstance(kind, tuple) else kind(name)
            if line and re.search(r"_\(|\] \*?= ", line) and overlaps(self.values[name]):
                continue
            if line and kind is WRITES and (name[0] == "x" or rng.random() < 0.2):
                line = f"with fw.no_grad(): {line}"
            if line:
                latest = self.attempt(line, self.lines, named=kind is not WRITES and "backward" not in line) or latest
        self.attempt(self.backward(latest), self.lines, named=False)
        for name in self.names:
            if self.values[name].is_leaf and self.values[name].grad is not None and rng.random() < 0.4:
                self.attempt(f"with fw.no_grad(): {name}.sub_({name}.grad, alpha=0.1)", self.lines, named=False)
        # What is kept must be stored, and what is not may be fused away. An unused result is mostly kept.
        share, words = rng.choice([0, 0, 0.15, 0.5]), re.findall(r"\w+", " ".join(self.lines))
        chances = {name: 1 if name[0] == "x" else 0.8 if words.count(name) == 1 else share for name in self.names}
        kept = [name for name, chance in chances.items() if name == latest or rng.random() < chance]
        calls = 6 if rng.random() < 0.15 else 1  # enough for Python to be skipped
        return Program(
            tuple(self.inputs), tuple(self.lines), tuple(kept), calls, rng.random() < 0.6, rng.choice([0, 0, 0, 2, 3])
        )

    def attempt(self, line, into, named=True):
        name = f"{'x' if into is self.inputs else 'v'}{len(self.names)}"
        line = f"{name} = {line}" if named else line
        try:
            exec(line, self.values)
        except (RuntimeError, IndexError, ValueError, TypeError):
            return None
        if named and (self.values[name] is None or self.values[name].numel() > MOST_ELEMENTS):
            return None
        into.append(line)
        self.names += [name] * named
        return name if named else None

    def fresh(self, shape, like=None):
        dtype = str(self.values[like].dtype).split(".")[1] if like else self.rng.choice(self.floats)
        dtype, shape = dtype if dtype in TOLERANCES else self.floats[0], tuple(shape)
        turned = len(shape) > 1 and self.rng.random() < 0.2
        line = f"floats({len(self.names)}, {shape[::-1] if turned else shape}, '{dtype}')"
        line += f".permute({tuple(range(len(shape)))[::-1]}).detach()" * turned
        line += ".requires_grad_()" * (self.trains and self.rng.random() < 0.7)
        return math.prod(shape) <= MOST_ELEMENTS and self.attempt(line, self.inputs)

    def index(self, shape, high):
        """Given as an input, or computed in the step."""
        name = self.attempt(f"integers({len(self.names)}, {tuple(shape)}, {max(high, 1)})", self.inputs)
        self.names[-1] = self.names[0]  # an index is not overwritten
        return name if self.rng.random() < 0.6 else f"(({name} + 1) % {max(high, 1)})"

    def partner(self, name):
        shape = tuple(self.values[name].shape)

        def fits(other):
            return len(other) <= len(shape) and all(m in (1, n) for m, n in zip(other[::-1], shape[::-1], strict=False))

        known = [other for other in self.names if fits(tuple(self.values[other].shape))]
        if self.rng.random() < 0.7:
            return self.rng.choice(known)
        return self.fresh([n if self.rng.random() < 0.7 else 1 for n in shape[self.rng.randint(0, 1) :]], name)

    def fill(self, template, name):
        rng, shape = self.rng, tuple(self.values[name].shape)
        axes = range(len(shape) or 1)
        axis, count = rng.choice(axes), math.prod(shape)
        factor = rng.choice([n for n in range(1, 65) if count % n == 0])
        joined = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
        return template.format(
            a=name,
            b="{b}" in template and self.partner(name),
            d=axis,
            ds=tuple(rng.sample(axes, rng.randint(1, len(axes)))),
            flag=rng.random() < 0.5,
            float=rng.choice(self.casts),
            i=rng.randrange(shape[axis] or 1) if shape else 0,
            order=tuple(rng.sample(axes, len(axes))),
            shape=rng.choice([(factor, count // factor), (count // factor, factor), joined, shape[::-1]]),
            slices=", ".join(rng.choice([":", ":", "1:", ":-1", "::2", "1::3", ":2"]) for _ in shape) or "...",
            step=rng.randint(1, 2),
        )

    def indexing(self, name):
        rng, shape = self.rng, list(self.values[name].shape)
        if not shape or 0 in shape:
            return None
        axis, count = rng.randrange(len(shape)), rng.choice(self.sizes)
        picked = [*shape[:axis], count, *shape[axis + 1 :]]
        if math.prod(picked) > MOST_ELEMENTS:
            return None
        template, whole = rng.choice(
            [
                ("{a}.gather({d}, {index})", True),
                ("{a}.scatter_add({d}, {index}, {source})", True),
                ("{a}.scatter_add_({d}, {index}, {source})", True),
                ("{a}.scatter({d}, {index}, 0.5)", True),
                ("{a}.index_select({d}, {index})", False),
                ("{a}[" + ":, " * axis + "{index}]", False),
                ("{a}.index_add({d}, {index}, {source})", False),
                ("{a}.index_add_({d}, {index}, {a}.index_select({d}, {index}))", False),
                ("{a}.index_fill_({d}, {index}, 0.25)", False),
            ]
        )
        index = self.index(picked if whole else [count], shape[axis])
        return template.format(a=name, d=axis, index=index, source="source" in template and self.fresh(picked, name))

    def network(self, a):
        rng, shape = self.rng, tuple(self.values[a].shape)
        if not shape or 0 in shape:
            return None
        width, last, spatial = rng.choice(self.sizes) or 1, shape[-1], len(shape) - 2

        def weight(*sizes):
            return f"({self.fresh(sizes, a) or None} * {math.prod(sizes[1:]) ** -0.5:.3})"

        def window(low, high):
            return tuple(rng.randint(low, high) for _ in range(spatial))

        def conv(transposed):
            groups = rng.choice([1, 1, shape[1], 2 - shape[1] % 2])
            each = min(width, 2) if groups > 2 else width
            sizes = (shape[1], each) if transposed else (each * groups, shape[1] // groups)
            kernel, bias = weight(*sizes, *rng.choice([window(1, 3), window(3, 3)])), self.fresh([each * groups], a)
            stride, dilation = (rng.choice([1, 1, window(1, 2)]) for _ in range(2))
            options = f"stride={stride}, padding={window(0, 1)}, dilation={dilation}, groups={groups}"
            return f"F.conv{'_transpose' * transposed}{spatial}d({a}, {kernel}, {rng.choice([bias, None])}, {options})"

        def statistics():
            return f"{self.fresh(shape[1:2], a)}.detach(), {self.fresh(shape[1:2], a)}.detach().abs_()"

        choices = [
            lambda: f"F.linear({a}, {weight(width, last)}, {self.fresh([width], a)})",
            lambda: f"F.linear({a}, {weight(width, last)}).relu()",
            lambda: f"{a} @ {weight(width, last)}.T",
            lambda: f"F.layer_norm({a}, ({last},), {self.fresh([last], a)}, {self.fresh([last], a)}, 0.1)",
            lambda: f"F.pad({a}, ({rng.randint(-1, 2)}, {rng.randint(0, 2)}), value=0.5)",
        ]
        if len(shape) >= 2:
            choices += [
                lambda: f"{a} @ {self.partner(a)}.expand_as({a}).transpose(-1, -2) / {last}",
                lambda: f"F.cross_entropy({a}, {self.index(shape[:1] + shape[2:], shape[1])})",
                lambda: f"F.batch_norm({a}, {statistics()}, {self.fresh(shape[1:2], a)}, None, True, 0.1, 0.1)",
                lambda: f"F.group_norm({a}, {2 - shape[1] % 2}, eps=0.1)",
                lambda: f"F.scaled_dot_product_attention({a}, {a}.cos(), {a}, is_causal={rng.random() < 0.5})",
            ] * (shape[-2] < 1000)
        if spatial in (1, 2):
            choices += [
                lambda: conv(False),
                lambda: conv(False) + ".relu()",
                lambda: conv(True),
                lambda: f"F.max_pool{spatial}d({a}, {window(2, 3)}, {window(1, 2)}, {window(0, 1)})",
                lambda: f"F.max_pool{spatial}d({a}, 2)",
                lambda: f"F.avg_pool{spatial}d({a}, {window(2, 3)}, {window(1, 2)}, {window(0, 1)})",
            ] * 2
        return rng.choice(choices)()

    def backward(self, name):
        return f"({name}.sin() * {self.partner(name)}).sum().backward(retain_graph=True)"

    def derivative(self, name):
        other, choice = self.rng.choice(self.names), self.rng.random()
        if choice < 0.4:
            return self.backward(name)
        if choice < 0.8:
            return f"fw.autograd.grad({name}.sin().sum(), {other}, retain_graph=True, create_graph={choice < 0.65})[0]"
        return f"{other}.grad.clone()" if self.values[other].is_leaf and self.values[other].grad is not None else None


@contextlib.contextmanager
def cramped_device():
    """With a tiny cache, small programs are sliced and split as large ones otherwise are."""
    ctx = fw.device("cpu").ctx
    traits = replace(ctx.traits, cache_bytes=256, reduce_points=32, contract_depth=4)
    limits = mock.patch.multiple(slices, LEAST_POINTS=1, MOST_HELD=256)
    with mock.patch.object(ctx, "traits", traits), limits, mock.patch.object(cuts, "LEAST_ROWS", 1):
        yield


def run(program, library, functional, compiled=False, nudge=0.0, draw=0):
    """The values and gradients of what the program keeps."""
    values = namespace(library, functional, nudge, draw)
    exec("\n".join(program.inputs), values)
    body = "".join(f"    {line}\n" for line in program.lines)
    exec(f"def step():\n{body}    return {', '.join(program.kept)},", values)
    step = fw.compile(values["step"]) if compiled else values["step"]
    with cramped_device() if compiled and program.cramped else contextlib.nullcontext():
        calls = [dict(zip(program.kept, step(), strict=True)) for _ in range(program.calls)]
    results = calls.pop()
    results |= {f"{name}.grad": t.grad for name, t in results.items() if name[0] == "x" and t.is_leaf}
    results |= {f"{name} of call {number}": t for number, call in enumerate(calls) for name, t in call.items()}
    return {name: t.detach().double().numpy().copy() for name, t in results.items() if t is not None}


def on_threads(program):
    before = fw.get_num_threads()
    fw.set_num_threads(program.threads)
    try:
        return run(program, fw, F, compiled=True)
    finally:
        fw.set_num_threads(before)


def difference(got, want, tolerance):
    """The first result that differs, if any. An absent gradient counts as zero."""
    for name in sorted({*got, *want}):
        a, b = got.get(name, 0 * want.get(name, 0)), want.get(name, 0 * got.get(name, 0))
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True):
            return name
    return None


def only(results, name):
    return {key: value for key, value in results.items() if key == name}


def fault(program, oracle=(fw, F)):
    """What is wrong with fusegrad's results for the program, or None."""
    tolerance, nudge = TOLERANCES[program.narrowest], NUDGES[program.narrowest]
    try:
        want = run(program, *oracle)
    except (RuntimeError, IndexError, ValueError, TypeError, NameError, AttributeError):
        return None  # a refused line had half an effect, or shrinking broke the program
    for compiled in (True,) if oracle[0] is fw else (False, True):
        mode = "compiled" if compiled else "eager"
        try:
            got = run(program, fw, F, compiled)
            name = difference(got, want, tolerance)
            if compiled and program.threads and (other := difference(on_threads(program), got, 0)):
                return f"threads change {other}"
        except Exception as error:
            if not compiled and re.search(STRICTER, str(error)):
                return None
            return f"{mode} raises {type(error).__name__}: {error}"
        # A tie or a cancellation that rounding decides is no fault, and shows when the inputs move a little.
        nudged = (run(program, *oracle, nudge=nudge, draw=draw) for draw in range(6))
        if name and not any(difference(only(each, name), only(want, name), tolerance) for each in nudged):
            return f"{mode} differs in {name}"
    return None


def shrunk(program, oracle):
    kind = fault(program, oracle).split()[:2]
    for field in ("kept", "lines", "kept", "inputs"):
        for part in reversed(getattr(program, field)):
            smaller = replace(program, **{field: tuple(each for each in getattr(program, field) if each != part)})
            if smaller.kept and (fault(smaller, oracle) or "").split()[:2] == kind:
                program = smaller
    return program


def check(seeds, oracle):
    """Print each seed before it runs, so that a crash names it. Returns how many failed."""
    failures = 0
    for seed in seeds:
        print("seed", seed, flush=True)
        program = Writer(seed, *oracle).write()
        if fault(program, oracle):
            failures, program = failures + 1, shrunk(program, oracle)
            print(f"FAILED {seed}: {fault(program, oracle)}\n{program}", flush=True)
    return failures


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first, count, *peer = sys.argv[1:]
    libraries = (torch := __import__("torch"), torch.nn.functional) if peer else (fw, F)
    sys.exit(bool(check(range(int(first), int(first) + int(count)), libraries)))
