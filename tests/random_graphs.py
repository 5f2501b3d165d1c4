"""Seeded random small graphs, made of the patterns that the optimiser looks for and of near misses."""

import math
from dataclasses import dataclass

import numpy as np

from support import Graph

MAX_ELEMENTS = 6000
# Around the vector widths and tile sizes.
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33]


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


class RandomGraph(Graph):
    """Each step takes a value and gives another, or `None` where it doesn't apply."""

    def __init__(self, seed):
        super().__init__(seed=seed)
        pixels = [self.between(2, 9) for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 2, 3]))]
        shape = (self.between(1, 3), self.pick(CHANNELS[:6] if len(pixels) == 3 else CHANNELS), *pixels)
        self.values = [Value(self.input("x", shape), shape)]
        self.feeds = {"x": self.rng.standard_normal(shape).astype(np.float32)}
        steps, length = [step for step, share in STEPS.items() for _ in range(share)], self.between(2, 11)
        while len(self.values) <= length:
            x, before = self.values[-1] if self.chance(0.9) else self.pick(self.values), len(self.nodes)
            y = self.pick(steps)(self, x)
            if y is not None and 0 < y.size <= MAX_ELEMENTS and y.rank <= 6:
                self.values.append(y)
            else:
                del self.nodes[before:]
        # A value that is also an output must survive every fusion.
        others = [value.name for value in self.values[1:-1] if self.chance(0.1)]
        self.outputs = [self.values[-1].name, *others]
        self._prune()

    def _prune(self):
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        self.nodes = kept[::-1]
        self.initializers = {name: array for name, array in self.initializers.items() if name in needed}

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def chance(self, share):
        return self.rng.random() < share

    def either_order(self, op, a, b):
        return self(op, a, b) if self.chance(0.5) else self(op, b, a)

    def positive(self, *shape):
        return self.constant(np.asarray(self.rng.uniform(0.5, 1.5, shape), np.float32))

    def window(self, pixels, dilate):
        """A sliding window's attributes, and the sizes of its output."""
        kernel = [self.pick([1, 2, 3, 3, 5]) for _ in pixels]
        if self.chance(0.6):
            kernel = kernel[:1] * len(pixels)
        strides = [self.pick([1, 1, 1, 2, 3]) for _ in pixels]
        dilations = [self.pick([1, 1, 1, 2]) if dilate else 1 for _ in pixels]
        is_even = self.chance(0.5)
        pads = [size // 2 if is_even else self.between(0, size - 1) for size in kernel * 2]
        spans = zip(pixels, kernel, strides, dilations, pads, pads[len(pixels) :], strict=False)
        sizes = [max(0, (n + a + b - (k - 1) * d - 1) // s + 1) for n, k, s, d, a, b in spans]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        return attributes | ({"dilations": dilations} if dilate else {}), sizes

    def conv(self, x):
        if not 3 <= x.rank <= 5:
            return None
        (batch, channels, *pixels), op = x.shape, self.pick(["Conv"] * 6 + ["ConvTranspose"])
        divisors = [n for n in range(1, channels + 1) if channels % n == 0]
        groups = self.pick([1, 1, 1, channels, self.pick(divisors)])
        filters = self.pick(CHANNELS) if groups == 1 else groups * self.pick([1, 1, 2, 3])
        window, sizes = self.window(pixels, dilate=True)
        kernel, shape = window["kernel_shape"], (filters, channels // groups)
        if op == "ConvTranspose":
            window["pads"], shape = [0] * 2 * len(pixels), (channels, filters // groups)
            spans = zip(pixels, kernel, window["strides"], window["dilations"], strict=True)
            sizes = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in spans]
        fan_in = channels // groups * math.prod(kernel)
        if fan_in > 500:
            return None
        bias = [self.weight(filters)] if self.chance(0.6) else []
        y = self(op, x.name, self.weight(*shape, *kernel, scale=fan_in**-0.5), *bias, group=groups, **window)
        return Value(y, (batch, filters, *sizes))

    def pool(self, x):
        if not 3 <= x.rank <= 5:
            return None
        if self.chance(0.2):
            y = self(self.pick(["GlobalAveragePool", "GlobalMaxPool"]), x.name)
            return Value(y, x.shape[:2] + (1,) * (x.rank - 2))
        window, sizes = self.window(x.shape[2:], dilate=False)
        if self.chance(0.5):
            return Value(self("MaxPool", x.name, **window), (*x.shape[:2], *sizes))
        y = self("AveragePool", x.name, count_include_pad=self.between(0, 1), **window)
        return Value(y, (*x.shape[:2], *sizes))

    def batch_norm(self, x):
        if x.rank < 2 or x.size < 8 * x.shape[1] or x.shape[1] == 1:
            return None
        n = x.shape[1]
        inputs = [self.positive(n), self.weight(n), self.weight(n), self.positive(n)]
        return Value(self("BatchNormalization", x.name, *inputs, epsilon=0.01), x.shape)

    def layer_norm(self, x):
        n = x.shape[-1]
        if n < 3:
            return None
        if self.chance(0.5):
            return Value(
                self("LayerNormalization", x.name, self.positive(n), self.weight(n), epsilon=0.01), x.shape
            )
        centred = self("Sub", x.name, self("ReduceMean", x.name, [-1]))
        square = self("Pow", centred, 2.0) if self.chance(0.5) else self("Mul", centred, centred)
        y = self("Div", centred, self("Sqrt", self("Add", self("ReduceMean", square, [-1]), 0.01)))
        if self.chance(0.7):
            y = self("Add", self.either_order("Mul", y, self.positive(n)), self.weight(n))
        return Value(y, x.shape)

    def activation(self, x):
        op = self.pick(
            ["Relu"] * 4 + ["LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "Clip", "Elu"]
        )
        bounds = self.pick([(0.0, 6.0), (-0.5, 0.7), (0.1,)]) if op == "Clip" else ()
        return Value(self(op, x.name, *bounds), x.shape)

    def spelled_activation(self, value):
        # Now and then a constant is off, and the pattern must not be recognised.
        x, off = value.name, self.pick([1.0, 1.0, 1.0, 1.1])
        kind = self.pick(["silu", "hard_swish", "gelu", "gelu_tanh"])
        if kind == "silu":
            gate, factor = self("Sigmoid", x), off
        elif kind == "hard_swish":
            gate, factor = self("Clip", self("Add", x, 3.0 * off), 0.0, 6.0), 1 / 6
        elif kind == "gelu":
            gate, factor = self("Add", self("Erf", self("Div", x, 2**0.5 * off)), 1.0), 0.5
        else:
            inner = self.either_order("Add", x, self("Mul", self("Pow", x, 3.0), 0.044715 * off))
            gate, factor = self("Add", self("Tanh", self("Mul", inner, (2 / math.pi) ** 0.5)), 1.0), 0.5
        if self.chance(0.5):
            return Value(self.either_order("Mul", self("Mul", x, factor), gate), value.shape)
        return Value(self("Div", self.either_order("Mul", x, gate), 1 / factor), value.shape)

    def broadcast(self, x):
        shape = [size if self.chance(0.4) else 1 for size in x.shape][self.between(0, x.rank) :]
        if self.chance(0.5) and x.rank >= 2:
            shape = self.pick([[x.shape[1]] + [1] * (x.rank - 2), x.shape[-1:]])
        op = self.pick(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "PRelu"])
        if op in ("Div", "PRelu"):
            return Value(self(op, x.name, self.positive(*shape)), x.shape)
        return Value(self.either_order(op, x.name, self.weight(*shape)), x.shape)

    def join(self, x):
        def fits(other):
            pairs = zip(other.shape[::-1], x.shape[::-1], strict=False)
            return other.rank <= x.rank and all(size in (1, own) for size, own in pairs)

        other = self.pick([value for value in self.values if fits(value)])
        op = self.pick(["Add", "Add", "Add", "Mul", "Sub"])
        # A value less itself would leave the rest of the graph nothing but rounding errors to work on.
        if op == "Mul" or (op == "Sub" and other == x):
            return Value(self.either_order(op, x.name, self("Tanh", other.name)), x.shape)
        return Value(self.either_order(op, x.name, other.name), x.shape)

    def residual_block(self, x):
        if not 3 <= x.rank <= 5 or x.shape[1] > 24:
            return None
        channels, axes, size = x.shape[1], x.rank - 2, self.pick([1, 3])
        weight = self.weight(channels, channels, *[size] * axes, scale=(channels * size**axes) ** -0.5)
        y = Value(self("Conv", x.name, weight, pads=[size // 2] * 2 * axes), x.shape)
        y = (self.chance(0.6) and self.batch_norm(y)) or y
        return self.activation(Value(self.either_order("Add", y.name, x.name), x.shape))

    def matmul(self, x):
        inner, columns = x.shape[-1], self.pick(CHANNELS)
        if x.rank == 2 and self.chance(0.5):
            weight = self.weight(columns, inner, scale=inner**-0.5)
            y = self("Gemm", x.name, weight, self.weight(columns), transB=1, alpha=self.pick([1.0, 0.5]))
        elif x.rank >= 2 and self.chance(0.2):
            rows = x.shape[-2]
            y = self("MatMul", self.weight(columns, rows, scale=rows**-0.5), x.name)
            return Value(y, replaced(x.shape, x.rank - 2, columns))
        else:
            batches = [self.pick([1, size]) for size in x.shape[:-2]] if self.chance(0.2) else []
            y = self("MatMul", x.name, self.weight(*batches, inner, columns, scale=inner**-0.5))
        return Value(y, (*x.shape[:-1], columns))

    def attention(self, x):
        if x.rank < 2 or x.size // x.shape[-1] * x.shape[-2] > MAX_ELEMENTS:
            return None
        *_, length, width = x.shape
        keys = self("MatMul", x.name, self.weight(width, width, scale=width**-0.5))
        keys = self("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = self("Div", self("MatMul", self("Tanh", x.name), keys), width**0.5)
        if self.chance(0.5):
            scores = self("Add", scores, self.weight(self.pick([1, length]), length))
        return Value(self("MatMul", self("Softmax", scores, axis=-1), x.name), x.shape)

    def softmax(self, x):
        return Value(
            self(self.pick(["Softmax", "LogSoftmax"]), x.name, axis=self.between(0, x.rank - 1)), x.shape
        )

    def reduce(self, x):
        axes, keep = sorted({self.between(0, x.rank - 1) for _ in range(2)}), self.between(0, 1)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceMin"])
        return Value(self(op, x.name, axes, keepdims=keep), tuple(shape)) if shape else None

    def transpose(self, x):
        last = x.rank - 1
        order = [int(axis) for axis in self.rng.permutation(x.rank)]
        if x.rank >= 3:
            order = self.pick([order, [0, *range(2, x.rank), 1], [0, last, *range(1, last)]])
        return Value(self("Transpose", x.name, perm=order), tuple(x.shape[axis] for axis in order))

    def reshape(self, x):
        shape = list(x.shape)
        for _ in range(self.between(1, 2)):
            axis = self.between(0, len(shape) - 1)
            if self.chance(0.5):
                shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
            else:
                factor = self.pick([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
                shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return Value(self("Reshape", x.name, shape), tuple(shape))

    def concat(self, x):
        axis = self.between(0, x.rank - 1)
        rest = replaced(x.shape, axis, 0)
        alike = [v for v in self.values if v.rank == x.rank and replaced(v.shape, axis, 0) == rest]
        shape = replaced(x.shape, axis, 2)
        alike.append(Value(self.weight(*shape), shape))
        parts = [self.pick(alike) for _ in range(self.between(1, 2))]
        parts.insert(self.between(0, 1), x)
        y = self("Concat", *[part.name for part in parts], axis=axis)
        return Value(y, replaced(x.shape, axis, sum(part.shape[axis] for part in parts)))

    def slice(self, x):
        axis, step = self.between(0, x.rank - 1), self.pick([1, 1, 1, 2, -1, -2])
        size = x.shape[axis]
        start, end = self.between(0, size - 1), self.between(-size - 1, size + 1)
        y = self("Slice", x.name, [start], [end], [axis], [step])
        return Value(y, replaced(x.shape, axis, len(range(size)[start:end:step])))

    def gather(self, x):
        axis = self.between(0, x.rank - 1)
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick([(3,), (1,), (), (2, 2)]))
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return Value(self("Gather", x.name, indices, axis=axis), shape) if shape else None

    def pad(self, x):
        mode, first = self.pick(["constant"] * 3 + ["reflect", "edge"]), self.pick([2, 2, 1, 0])
        most = [0 if axis < first else min(2, size - 1) for axis, size in enumerate(x.shape)]
        pads = [self.between(0, limit) for limit in most * 2]
        value = [0.3] if mode == "constant" and self.chance(0.2) else []
        shape = tuple(size + pads[axis] + pads[axis + x.rank] for axis, size in enumerate(x.shape))
        y = Value(self("Pad", x.name, pads, *value, mode=mode), shape)
        return self.conv(y) if self.chance(0.5) else y


# How often each step is taken.
STEPS = {
    RandomGraph.conv: 7,
    RandomGraph.pool: 3,
    RandomGraph.batch_norm: 4,
    RandomGraph.layer_norm: 1,
    RandomGraph.activation: 5,
    RandomGraph.spelled_activation: 2,
    RandomGraph.broadcast: 6,
    RandomGraph.join: 3,
    RandomGraph.residual_block: 2,
    RandomGraph.matmul: 3,
    RandomGraph.attention: 1,
    RandomGraph.softmax: 1,
    RandomGraph.reduce: 1,
    RandomGraph.transpose: 4,
    RandomGraph.reshape: 3,
    RandomGraph.concat: 2,
    RandomGraph.slice: 2,
    RandomGraph.gather: 1,
    RandomGraph.pad: 2,
}
