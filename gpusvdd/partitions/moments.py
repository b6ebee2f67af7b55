"""Column statistics, as a map over pieces and a merge."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import Array
from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import Piece

# Where to glance for each column's median, as shares of the weight. Even steps could match a cycle in the data.
GLANCE = (np.arange(31) + np.random.default_rng(0).random(31)) / 31
THIN = 0.25
Range = tuple[np.ndarray, np.ndarray] | None
OUTLYING = 6.0  # Deviations beyond which a value is left out of its column's moments.
OUTLYING_AMOUNT = 30.0  # The same for a thin column, in root mean squares of the values that are not its usual one.


@dataclass(frozen=True)
class Moments:
    """Each array has one entry a column."""

    mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    least: np.ndarray
    most: np.ndarray
    typical: np.ndarray  # A rough median.
    ties: np.ndarray  # Roughly the mass of the values that equal it.
    density: float  # Roughly the share of values that differ from `typical`.
    is_sparse: bool

    @property
    def is_thin(self) -> bool:
        """Whether skipping the typical values pays."""
        return self.density < THIN

    @property
    def sparse_origin(self) -> np.ndarray:
        """Zero, but for columns that are far from it. Those are nearly full, so centring them costs no sparsity."""
        return np.where(self.mean**2 > 16 * self.variance, self.mean, 0.0)

    @property
    def varying(self) -> np.ndarray:
        return (self.most > self.least) & (self.variance > 0)


def _glance(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, gaps skipped, and the share of the rows that equal it."""
    typical = np.sort(rows, axis=0)[np.isfinite(rows).sum(axis=0) // 2, np.arange(rows.shape[1])].astype(np.float64)
    typical[np.isnan(typical)] = 0.0
    return typical, (rows == typical).sum(axis=0) / len(rows)


def measure(backend: Backend, X: Array, weight: Array, within: Range = None) -> Moments | None:
    """Of each column's values within its range, gaps skipped; None for no rows. Weights are positive."""
    n, d = X.shape
    if not n:
        return None
    if weight.min() == weight.max():
        rows = backend.asarray((GLANCE * n).astype(np.int64))
    else:
        edges = weight.cumsum()
        rows = backend.xp.searchsorted(edges, backend.asarray(GLANCE) * edges[-1])
    if is_sparse := sparse.issparse(X):
        glance, typical, density = X[rows], np.zeros(d), X.nnz / n / d
        tied = 1 - np.bincount(glance.indices, minlength=d) / len(rows)
        if len(full := np.flatnonzero(tied <= 0.5)):
            typical[full], tied[full] = _glance(glance[:, full].toarray())
    else:
        typical, tied = _glance(backend.to_host(X.take(rows, axis=0)))
        density = 1 - tied.sum() / d
    low, high = within or (np.full(d, -np.inf), np.full(d, np.inf))
    # Sums are taken about the median, which neither an offset nor a wild value can move.
    mass, sums, squares, least, most = backend.moments(X, weight, typical, low, high)
    divisor = np.where(mass > 0, mass, 1.0)
    shift = sums / divisor
    variance = np.maximum(squares / divisor - shift**2, 0.0)
    return Moments(mass, typical + shift, variance, least, most, typical, tied * mass.max(), density, is_sparse)


def merged(found: Iterable[Moments | None]) -> Moments:
    parts = [part for part in found if part is not None]
    if len(parts) == 1:
        return parts[0]
    largest, mass = max(parts, key=lambda part: part.mass.max()), np.sum([part.mass for part in parts], axis=0)
    divisor = np.where(mass > 0, mass, 1.0)
    mean = largest.mean + sum(part.mass * (part.mean - largest.mean) for part in parts) / divisor
    variance = sum(part.mass * (part.variance + (part.mean - mean) ** 2) for part in parts) / divisor
    least, most = np.min([part.least for part in parts], 0), np.max([part.most for part in parts], 0)
    typicals, ties = np.array([part.typical for part in parts]), np.array([part.ties for part in parts])
    typical = typicals[ties.argmax(axis=0), np.arange(len(mass))]
    ties = (ties * (typicals == typical)).sum(axis=0)
    typical = np.where(ties > mass / 2, typical, largest.typical)  # A small constant part must not set the origin.
    return replace(largest, mass=mass, mean=mean, variance=variance, least=least, most=most, typical=typical, ties=ties)


def _measure_piece(piece: Piece, weighted: bool, within: Range) -> Moments | None:
    piece = piece.with_weight_only() if weighted else piece.weighted(piece.backend.xp.ones(len(piece)))
    return measure(piece.backend, piece.X, piece.weight, within)


def moments(parts: Partitions, weighted: bool = True, within: Range = None) -> Moments:
    return merged(parts.gather(_measure_piece, weighted, within))


def _unusual_share(plain: Moments, suspect: np.ndarray, remeasure: Callable[[Range], Moments]) -> np.ndarray:
    """The share of each column that differs from its usual value; 1 where that cannot matter, to save a pass."""
    if not (suspect & (plain.ties > plain.mass / 2)).any():
        return np.ones(len(suspect))
    usual = remeasure((plain.typical, plain.typical)).mass
    return np.maximum(1 - usual / np.where(plain.mass > 0, plain.mass, 1.0), 1e-16)


def without_wild_values(plain: Moments, remeasure: Callable[[Range], Moments]) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, unmoved by a few values such as a sensor's -9999. A constant one's is 0.

    In a thin column, such as amounts that are mostly 0, ordinary values are many deviations out. There the first
    cut only finds their size, and the second takes back all that are not far beyond it.
    """
    mean, variance, least, most = plain.mean, plain.variance, plain.least, plain.most

    def beyond(reach: np.ndarray) -> np.ndarray:
        return (least < mean - reach) | (most > mean + reach)

    unsettled = plain.varying & beyond(OUTLYING * np.sqrt(variance))
    unusual = _unusual_share(plain, unsettled, remeasure)
    thin = unsettled & (unusual < THIN)
    for limit in (OUTLYING, np.where(thin, OUTLYING_AMOUNT / np.sqrt(unusual), OUTLYING)):
        reach = limit * np.sqrt(variance)
        if not (unsettled := thin | (unsettled & beyond(reach))).any():
            break
        trimmed = remeasure((mean - reach, mean + reach))
        unsettled &= trimmed.varying & (plain.mass - trimmed.mass <= plain.mass * unusual / 2)
        mean, variance = np.where(unsettled, trimmed.mean, mean), np.where(unsettled, trimmed.variance, variance)
        least, most = trimmed.least, trimmed.most
    constant = np.where(plain.mass > 0, plain.least, 0.0)
    return np.where(plain.varying, mean, constant), np.sqrt(variance) * plain.varying


def standardisation(parts: Partitions, plain: Moments) -> tuple[np.ndarray, np.ndarray]:
    """A constant column gets 1% of its value as its deviation, so that a change in it counts."""
    mean, deviation = without_wild_values(plain, lambda within: moments(parts, within=within))
    return mean, np.where(deviation > 0, deviation, 0.01 * np.where(np.abs(mean) < 1e-150, 1.0, np.abs(mean)))
