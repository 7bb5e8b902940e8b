"""Seeded random programs, each with a twin in NumPy.

A `Twin` holds a value of the compute language and the array that NumPy gets from the very same
Python operators. The array has a dimension for each axis in scope. Nothing of cinnpy's computes it.

Floats are kept *tame*: small multiples of 1/256, whose sums and products are exact in float32 in
any order. An operation whose result is not tame is left out, or rounded down to a sixteenth. So a
right kernel equals its twin exactly, even after comparisons and casts.
"""

import math
import operator
import random
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import cinnpy

DTYPES = ["float32"] * 4 + ["int32"] * 2 + ["int64", "float64", "float16", "bfloat16", "bool"]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17, 32, 37]
MOST_AXES = 6
MOST_POINTS = 60_000  # Of the axes in scope, together.
ARITHMETIC = [operator.add, operator.sub, operator.mul] * 3 + [
    operator.truediv, operator.floordiv, operator.mod,
]  # fmt: skip
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
FUNCTIONS = {
    cinnpy.exp: np.exp,
    cinnpy.log: np.log,
    cinnpy.sqrt: np.sqrt,
    cinnpy.rsqrt: lambda x: 1 / np.sqrt(x),
    cinnpy.tanh: np.tanh,
    cinnpy.erf: np.vectorize(math.erf, otypes=[float]),
}


@dataclass(frozen=True, eq=False)
class Twin:
    value: object  # A tensor or a value of the compute language, or a Python number.
    array: object  # NumPy's, or the same number.


@dataclass(frozen=True, eq=False)
class Axis(Twin):
    extent: Twin


@dataclass(frozen=True)
class Program:
    workload: cinnpy.Workload
    sizes: dict  # The values of its dynamic sizes in these arrays.
    inputs: list
    outputs: list


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def kind(twin):
    """ "b", "i" or "f"."""
    return np.asarray(twin.array).dtype.kind


def is_tame(array):
    array = np.asarray(array, float)
    return bool(np.all((np.abs(array) < 1024) & (array * 256 == np.round(array * 256))))


def in_arithmetic_type(array):
    """The language computes 16-bit floats in float32, and has no int8 for NumPy's bool // bool."""
    array = np.asarray(array)
    wider = {"float16": "float32", "bfloat16": "float32", "int8": "int32"}
    return array.astype(wider.get(array.dtype.name, array.dtype))


def both(function, *twins):
    return Twin(function(*(t.value for t in twins)), function(*(t.array for t in twins)))


@dataclass
class Generator:
    rng: random.Random
    extents: list = field(default_factory=list)
    tensors: list = field(default_factory=list)  # Each is a Twin and the Twins of its extents.

    def program(self):
        rng = self.rng
        self.extents = [self.extent(f"n{number}") for number in range(3)]
        inputs = [self.input(f"x{number}") for number in range(rng.randint(1, 3))]
        stages = [self.stage(f"t{number}") for number in range(rng.randint(1, 4))]
        outputs = [stage for stage in stages[:-1] if rng.random() < 0.25] + stages[-1:]
        work = cinnpy.define("random", [t.value for t in inputs], [t.value for t in outputs])
        lengths = {e.value.name: e.array for e in self.extents if isinstance(e.value, cinnpy.Size)}
        sizes = {size.name: lengths[size.name] for size in work.sizes}
        return Program(work, sizes, [t.array for t in inputs], [t.array for t in outputs])

    def extent(self, name):
        length = self.rng.choice(LENGTHS)
        if self.rng.random() < 0.15:
            return Twin(cinnpy.Size(name, self.rng.randint(1, length), length + 9), length)
        return Twin(length, length)

    def input(self, name):
        """The first has every extent, since a dynamic size must be some input's."""
        dynamic = [extent for extent in self.extents if isinstance(extent.value, cinnpy.Size)]
        shape = self.rng.choices(self.extents, k=self.rng.randint(1, 2))
        if not self.tensors:
            shape = [*dynamic, *shape][: max(len(dynamic), len(shape))]
        dtype = self.rng.choice(DTYPES)
        noise = np.random.default_rng(self.rng.getrandbits(32))
        top = np.iinfo(dtype).max if "int" in dtype and self.rng.random() < 0.3 else 8
        array = noise.integers(-top, top, [extent.array for extent in shape], endpoint=True)
        array = array > 0 if dtype == "bool" else array / 4 if "float" in dtype else array
        tensor = cinnpy.placeholder([extent.value for extent in shape], dtype, name)
        self.tensors.append((Twin(tensor, array.astype(numpy_type(dtype))), shape))
        return self.tensors[-1][0]

    def stage(self, name):
        shape = self.rng.choices(self.extents, k=self.rng.choice([0, 1, 1, 2, 2, 2, 2, 3]))
        if self.rng.random() < 0.4:  # As an epilogue has its producer's.
            shape = self.tensors[-1][1]
        cells = []

        def element(*values):
            axes = self.axes(values, shape, [])
            whole = self.rng.choice([self.reduction, self.contraction, self.expression])
            cells.append(whole(axes, [], 3))
            return cells[-1].value

        tensor = cinnpy.compute([extent.value for extent in shape], element, name)
        lengths = [extent.array for extent in shape]
        grid = np.broadcast_to(cells[0].array, lengths + [1] * (MOST_AXES - len(shape)))
        array = grid.reshape(lengths)
        twin = Twin(tensor, array)
        if is_tame(array) and self.rng.random() < 0.3:  # Stored in another type.
            dtype = self.rng.choice(DTYPES)
            copy = cinnpy.compute(tensor.shape, lambda *i: tensor[i], f"{name}_as", dtype)
            twin = Twin(copy, array.astype(numpy_type(dtype)))
        self.tensors.append((twin, shape))
        return twin

    def axes(self, values, extents, outer):
        axes = list(outer)
        for value, extent in zip(values, extents, strict=True):
            grid = np.arange(extent.array).reshape(-1, *[1] * (MOST_AXES - len(axes) - 1))
            axes.append(Axis(value, grid[(None,) * len(axes)], extent))
        return axes

    def expression(self, axes, pool, depth):
        """`pool` has what was computed before, for use again."""
        if depth == 0:
            return self.leaf(axes, pool)
        makers = [self.binary] * 5 + [self.unary, self.unary, self.function, self.choice]
        makers += [self.converted, self.reduction, self.padded]
        result = self.rng.choice(makers)(axes, pool, depth - 1)
        pool.append(result)
        return result

    def leaf(self, axes, pool):
        chance = self.rng.random()
        if pool and chance < 0.25:
            return self.rng.choice(pool)
        if axes and chance > 0.85:
            return self.rng.choice(axes)
        return self.load(axes)

    def number(self, like):
        choices = [-3, -1, 0, 1, 2, 3, 7, 15, 33, 1_000_000_007]
        number = self.rng.choice(choices + [0.5, -1.25, 2.0] * (3 if kind(like) == "f" else 1))
        return Twin(number, number)

    def load(self, axes, moved=None):
        """A cell of a recent tensor, most often. `moved` may replace the first index."""
        tensor, shape = self.rng.choice(self.tensors + self.tensors[-1:] * 2)
        indices = [self.index(axes, extent) for extent in shape]
        if [axis.extent for axis in axes[: len(shape)]] == shape and self.rng.random() < 0.6:
            indices = axes[: len(shape)]
        if moved and shape:
            indices = [moved(indices[0], shape[0]), *indices[1:]]
        inside = tuple(
            np.clip(i.array, 0, n.array - 1) for i, n in zip(indices, shape, strict=True)
        )
        cell = tensor.value[tuple(index.value for index in indices)]
        return Twin(cell, in_arithmetic_type(tensor.array[inside]))

    def index(self, axes, extent):
        rng = self.rng
        if not axes:
            return both(lambda n: n - 1, extent)
        same = [axis for axis in axes if axis.extent is extent]
        if same and rng.random() < 0.7:
            axis = rng.choice(same)
            return rng.choice([axis, axis, axis, both(lambda i, n: n - 1 - i, axis, extent)])
        a, b, step = rng.choice(axes), rng.choice(axes), rng.randint(2, 3)
        form = rng.choice(
            [
                lambda i, j: i * step,
                lambda i, j: i // step,
                lambda i, j: i + j,
                lambda i, j: i - step,
                lambda i, j: -i,
                lambda i, j: i // step * step + j % step,
                lambda i, j: i ^ 1,
                lambda i, j: abs(i - j),
                lambda i, j: i // (j + 1),
            ]
        )
        index = both(form, a, b)
        is_static = all(isinstance(x.value, int) for x in (extent, a.extent, b.extent))
        if is_static and index.array.min() >= 0 and index.array.max() < extent.array:
            return index
        return both(operator.mod, index, extent)

    def padded(self, axes, pool, depth):
        """A read past the edge, under a guard, whose value is used twice."""
        guards = []

        def moved(index, extent):
            shift = self.rng.choice([-2, -1, 1, 3])
            index = both(lambda i: i + shift, index)
            guards.append(both(lambda i, n: (i >= 0) & (i < n), index, extent))
            return index

        cell = self.load(axes, moved) if axes else self.load(axes)
        if not guards or isinstance(guards[0].value, bool):
            return self.load(axes)
        cell = self.apply(operator.add, cell, Twin(1, 1))
        return self.where(guards[0], self.apply(operator.mul, cell, cell), self.number(cell))

    def binary(self, axes, pool, depth):
        a = self.expression(axes, pool, depth)
        b = self.number(a) if self.rng.random() < 0.3 else self.expression(axes, pool, depth)
        functions = ARITHMETIC + COMPARISONS + ["max", "min"] * 2
        if "f" not in (kind(a), kind(b)):
            functions += BITWISE * 2
        function = self.rng.choice(functions)
        if function is operator.sub and kind(a) == kind(b) == "b":
            function = operator.xor  # NumPy refuses to subtract bools.
        return self.apply(function, *self.rng.sample([a, b], 2))

    def apply(self, function, a, b):
        """The operation, if it is exact; otherwise the operand that is no plain number."""
        ours, numpys = {
            "max": (cinnpy.maximum, np.maximum),
            "min": (cinnpy.minimum, np.minimum),
        }.get(function, (function, function))
        array = in_arithmetic_type(numpys(a.array, b.array))
        has_floats = "f" in (array.dtype.kind, kind(a), kind(b))
        if has_floats and not (is_tame(array) and is_tame(a.array) and is_tame(b.array)):
            return b if isinstance(a.value, int | float) else a
        return Twin(ours(a.value, b.value), array)

    def unary(self, axes, pool, depth):
        a = self.expression(axes, pool, depth)
        functions = {"b": [operator.invert, abs], "i": [operator.invert], "f": []}[kind(a)]
        if kind(a) != "b":
            functions += [operator.neg, operator.pos, abs, lambda x: x**2, lambda x: x**3]
        if kind(a) == "i":
            functions += [lambda x: 3 ** (x & 31), lambda x: x**21]
        result = both(self.rng.choice(functions), a)
        return result if kind(a) != "f" or is_tame(result.array) else a

    def function(self, axes, pool, depth):
        a = self.expression(axes, pool, depth)
        if not is_tame(a.array):
            return a
        a = both(lambda x: abs(x * 1) + 0.5, a)
        ours, numpys = self.rng.choice(
            [*FUNCTIONS.items(), (lambda x: x**-1.5,) * 2, (lambda x: 3 / x,) * 2]
        )
        sixteenths = numpys(np.asarray(a.array, float)) * 16 + 0.37
        # Rounding must not decide which sixteenth it is.
        if not np.all((np.abs(sixteenths) < 999) & (np.abs(sixteenths % 1 - 0.5) < 0.498)):
            return a
        return Twin((ours(a.value) * 16 + 0.37) // 1 / 16, sixteenths // 1 / 16)

    def choice(self, axes, pool, depth):
        condition, a, b = (self.expression(axes, pool, depth) for _ in range(3))
        return self.where(condition, a, self.number(a) if self.rng.random() < 0.3 else b)

    def where(self, condition, a, b):
        array = np.where(condition.array, a.array, b.array)
        if array.dtype.kind == "f" and not (is_tame(a.array) and is_tame(b.array)):
            b, array = Twin(0, 0), np.where(condition.array, a.array, 0)
        return Twin(cinnpy.where(condition.value, a.value, b.value), array)

    def converted(self, axes, pool, depth):
        a, dtype = self.expression(axes, pool, depth), self.rng.choice(DTYPES)
        if "float" in dtype and not is_tame(a.array):
            dtype = "int32"
        array = np.asarray(a.array).astype(numpy_type(dtype))
        return Twin(cinnpy.cast(a.value, dtype), in_arithmetic_type(array))

    def reduction(self, axes, pool, depth, make_term=None):
        extents = self.rng.choices(self.extents, k=self.rng.choice([1, 1, 1, 2]))
        points = math.prod(extent.array for extent in (*extents, *(a.extent for a in axes)))
        if len(axes) + len(extents) > MOST_AXES or points > MOST_POINTS:
            return self.leaf(axes, pool)
        dimensions, terms = tuple(range(len(axes), len(axes) + len(extents))), []

        def term(*values):
            if not terms:
                inner = self.axes(values, extents, axes)
                made = make_term(inner) if make_term else self.expression(inner, [*pool], depth)
                terms.append(
                    (values, made, np.broadcast_arrays(made.array, *(a.array for a in inner))[0])
                )
            return terms[0][1].value

        op = "sum" if make_term else self.rng.choice(["sum", "sum", "max", "min", "prod"])
        value = cinnpy.reduce(op, [extent.value for extent in extents], term)
        array = terms[0][2]
        if array.dtype.kind == "b" and op in ("sum", "prod"):
            array = array.astype("int32")
        if op in ("max", "min"):
            return Twin(value, getattr(np, op)(array, dimensions, keepdims=True))
        if array.dtype.kind == "f":
            # The worst that a partial result can be, in any order.
            worst = np.abs(array.astype(float))
            worst = worst if op == "sum" else np.maximum(worst, 1)
            exact = op == "sum" or np.all(array == np.round(array))
            if not (exact and is_tame(getattr(np, op)(worst, dimensions))):
                return self.leaf(axes, pool)
        return Twin(value, getattr(np, op)(array, dimensions, array.dtype, keepdims=True))

    def contraction(self, axes, pool, depth):
        """A sum of products, as the rules for tiling expect."""

        def term(inner):
            summed = inner[len(axes) :]
            a, b = self.load(axes[:-1] + summed), self.load(axes[-1:] + summed)
            return self.apply(operator.mul, a, b)

        return self.reduction(axes, pool, depth, term)


def random_program(seed):
    with np.errstate(all="ignore"):
        return Generator(random.Random(seed)).program()
