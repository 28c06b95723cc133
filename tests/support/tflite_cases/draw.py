"""The random choices that a case makes, and the table that cases add themselves to."""

import numpy as np

from ..tflite_kit import Operator, Tensor, constant, like

CASES = {}
# A dtype that starts with q is quantised.
REAL = "float32 qint8 quint8 qint16"
ANY = f"{REAL} int32 int64 bool"


def case(kinds):
    return lambda draw: CASES.update(dict.fromkeys(kinds.split(), draw))


def drawn(kind, seed):
    return Operator(kind, *CASES[kind](Draw(seed, kind), kind))


class Draw:
    def __init__(self, seed, kind):
        self.random = np.random.default_rng([seed, *kind.encode()])
        self.seed = seed

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def dtype(self, names):
        """In turn, so that a few seeds meet them all."""
        return names.split()[self.seed % len(names.split())]

    def shape(self, low=0, high=4):
        return tuple(self.int(1, 4) for _ in range(self.int(low, high)))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def tensor(self, dtype, shape=(), low=-4, high=4, role="input"):
        if dtype.startswith("q"):
            limits = np.iinfo(dtype[1:])
            data = self.random.integers(limits.min, limits.max + 1, shape).astype(dtype[1:])
            scale = (high - low) / 2**limits.bits * self.random.uniform(0.7, 1.3)
            zero = 0 if limits.bits > 8 else limits.min + (self.int(90, 160) if low < 0 else 0)
            data = np.maximum(data, zero + 9) if low > 0 else data
            return Tensor(np.asarray(data), role, scale, zero)
        if dtype == "bool":
            return Tensor(np.asarray(self.random.random(shape) < 0.5), role)
        low = max(low, 0) if dtype.startswith("u") else low
        return Tensor(np.asarray(self.random.uniform(low, high, shape)).astype(dtype), role)

    def twin(self, x, shape):
        """Other data, quantised as `x` is."""
        data = self.tensor("q" * (x.scale is not None) + x.data.dtype.name, shape).data
        return Tensor(data, "input", x.scale, x.zero)

    def result(self, dtype, low=-8, high=8):
        return like(self.tensor(dtype, (), low, high))

    def ints(self, values, dtype="int32"):
        """An operand such as a shape, which is now and then known only in the run."""
        return Tensor(np.asarray(values, dtype), self.pick("constant", "constant", "input"))

    def activation(self, *more):
        return self.pick(0, 0, 1, 2, 3, *more)

    def weights(self, dtype, shape, axis=None, bits=8):
        if dtype == "float32":
            return self.tensor(dtype, shape, -1, 1, "constant")
        if dtype == "quint8":
            return self.tensor(dtype, shape, -1, 1, "constant")
        top = 2 ** (bits - 1) - 1
        data = self.random.integers(-top, top + 1, shape).astype("int16" if bits > 8 else "int8")
        scale = self.random.uniform(0.5, 1, () if axis is None else shape[axis]) / top
        return constant(data, scale=scale, axis=axis or 0, type=f"INT{bits}" * (bits < 8))

    def bias(self, x, w, size):
        if x.scale is None:
            return self.tensor("float32", (size,), -1, 1, "constant")
        scale = np.float32(x.scale) * np.float32(w.scale)
        dtype = "int64" if x.data.dtype == np.int16 else "int32"
        return constant(self.random.uniform(-1, 1, size) / scale, dtype, scale=scale)

    def pair(self, dtype, **bounds):
        shape = self.shape()
        other = [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]
        shapes = self.pick((shape, other), (other, shape), (shape, shape))
        return [self.tensor(dtype, each, **bounds) for each in shapes]
