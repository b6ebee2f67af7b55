"""How raw rows become the numbers that a tile compares.

Every kernel is `function(pair(x, z) + term(x) + term(z))` on prepared rows, where `pair` is
a dot product or minus a squared distance. `gamma`, `coef0` and the standardisation are all
folded into the rows and their terms, so the tiles know nothing of them.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

# A NumPy array on the CPU, a CuPy array on a GPU. Raw rows may also be a SciPy CSR matrix.
Array = Any

# Kernel functions and pair forms, numbered as in kernels/tile.cuh.
EXP2, POWER, TANH = range(3)
DOT, SQUARED, ABSOLUTE = range(3)
FUNCTIONS = {"rbf": EXP2, "linear": POWER, "poly": POWER, "sigmoid": TANH}

# Prepared values are clipped here, so that a squared distance stays finite.
LARGEST = {"float32": 1e15, "float64": 1e150}
EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}
# Below these relative errors, the rounding of sums and of exp2 takes over.
ERROR_FLOOR = {"float32": 2.5e-6, "float64": 2e-14}


@dataclass(frozen=True, eq=False)
class Space:
    """A kernel on `(x - mean) / deviation`, and the arithmetic that evaluates it."""

    kernel: str
    gamma: float
    mean: np.ndarray
    deviation: np.ndarray
    origin: np.ndarray  # Subtracted from raw rows: the mean, or whatever keeps them sparse.
    degree: int = 1
    coef0: float = 0.0
    dtype: str = "float64"
    form: int = DOT
    sparse: bool = False  # Most values equal the origin, so a backend may store only the others.
    wide: bool = False  # The rows came sparse, and must never be made dense.

    @classmethod
    def of_distance(cls, mean: np.ndarray, deviation: np.ndarray, form: int, dtype: str = "float32") -> "Space":
        """A space whose prepared rows are just standardised, for primitives that want distances and no kernel."""
        return cls("rbf", math.log(2), mean, deviation, mean, dtype=dtype, form=form)

    @property
    def gaussian(self) -> bool:
        return self.kernel == "rbf"

    @property
    def function(self) -> int:
        return FUNCTIONS[self.kernel]

    @cached_property
    def exponent_unit(self) -> float:
        """Squared length of a prepared vector whose `gamma |x|^2` is 1."""
        return math.log2(math.e) * (2 if self.form == DOT else 1) if self.gaussian else 1.0

    @cached_property
    def factor(self) -> np.ndarray:
        """A prepared row is `(x - origin) * factor`."""
        return math.sqrt(self.gamma * self.exponent_unit) / self.deviation

    @cached_property
    def is_shifted(self) -> bool:
        return bool(self.origin.any())

    @cached_property
    def _residual_mean(self) -> np.ndarray | None:
        return None if np.array_equal(self.mean, self.origin) else (self.mean - self.origin) * self.factor

    def terms(self, values: Array, norms: Array, xp: Any) -> Array:
        """Each prepared row's own share of the kernel function's argument."""
        if self.gaussian:
            return norms.astype(self.dtype) * -0.5 if self.form == DOT else xp.zeros(norms.shape, self.dtype)
        terms = xp.full(norms.shape, self.coef0 / 2)
        if (mean := self._residual_mean) is not None:
            terms += np.square(mean).sum() / 2 - values @ xp.asarray(mean)
        return terms

    def error(self, norm: float) -> float:
        """The relative error to expect of a kernel value, for a prepared row of squared length `norm`."""
        floor = ERROR_FLOOR[self.dtype]
        # Float64 differences round no more than the input itself did.
        if not self.gaussian or self.precision == (True, True):
            return floor
        rounding, reach = EPSILON[self.dtype], norm / self.exponent_unit
        if self.form == SQUARED:
            return max(floor, rounding * math.sqrt(reach))
        # The norm expansion cancels, and each term of the dot product rounds at the size of the norms.
        return max(floor, rounding * reach * math.sqrt(min(len(self.mean), 64 if self.sparse else 4096)) / 4)

    @cached_property
    def finer(self) -> "Space | None":
        """The same kernel in the next more exact arithmetic, if there is one."""
        if self.dtype == "float64":
            return None
        if self.form == DOT and not self.wide:
            return replace(self, form=SQUARED, sparse=False)
        return replace(self, dtype="float64")

    @property
    def finest(self) -> "Space":
        return self.finer.finest if self.finer else self

    @property
    def precision(self) -> tuple[bool, bool]:
        """Orders the arithmetics of one kernel, coarsest first."""
        return self.dtype == "float64", self.form != DOT


@dataclass(eq=False)
class Points:
    """Prepared rows on a backend."""

    space: Space
    values: Array  # (n, d) in C order; on the CPU, a CSR matrix where the space is sparse.
    norms: Array  # (n) float64: squared lengths.
    terms: Array  # (n), of the values' type.
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # For the backend's own layouts.

    def __len__(self) -> int:
        return len(self.norms)

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (self.space, self.values, self.norms, self.terms)

    def __getitem__(self, rows: Array | slice) -> "Points":
        dense_gather = isinstance(self.values, np.ndarray) and not isinstance(rows, slice)
        values = self.values.take(rows, axis=0) if dense_gather else self.values[rows]
        return Points(self.space, values, self.norms[rows], self.terms[rows])
