"""Column statistics, as a map over pieces and a merge."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import Piece

GLANCE = 31  # Rows from which to guess each column's median.
THIN = 0.25
OUTLYING = 6.0  # Deviations beyond which a value is left out of its column's moments.


@dataclass(frozen=True)
class Moments:
    """Each array has one entry a column."""

    mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    least: np.ndarray
    most: np.ndarray
    typical: np.ndarray  # A rough median.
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


def _measure(piece: Piece, weighted: bool, low: np.ndarray | None, high: np.ndarray | None) -> Moments | None:
    piece = piece.with_weight_only() if weighted else piece.weighted(piece.backend.xp.ones(len(piece)))
    if not len(piece):
        return None
    X, d = piece.X, piece.X.shape[1]
    if is_sparse := sparse.issparse(X):
        # A stored value is a safe centre for a full column, and the others are near enough to zero.
        typical = np.where(np.bincount(X.indices, minlength=d) == len(piece), X[[0]].toarray()[0], 0.0)
        density = X.nnz / len(piece) / d
    else:
        glance = piece.backend.to_host(X[:: 1 + len(piece) // GLANCE])
        typical = np.sort(glance, axis=0)[len(glance) // 2].astype(np.float64)
        density = np.count_nonzero(glance != typical) / glance.size
    low, high = (np.full(d, -np.inf), np.full(d, np.inf)) if low is None or high is None else (low, high)
    # Sums are taken about the median, which neither an offset nor a wild value can move.
    mass, sums, squares, least, most = piece.backend.moments(X, piece.weight, typical, low, high)
    divisor = np.where(mass > 0, mass, 1.0)
    variance = np.maximum(squares / divisor - (sums / divisor) ** 2, 0.0)
    return Moments(mass, typical + sums / divisor, variance, least, most, typical, density, is_sparse)


def _merge(found: list[Moments | None]) -> Moments:
    parts = [part for part in found if part is not None]
    if len(parts) == 1:
        return parts[0]
    largest, mass = max(parts, key=lambda part: part.mass.max()), np.sum([part.mass for part in parts], axis=0)
    divisor = np.where(mass > 0, mass, 1.0)
    mean = largest.mean + sum(part.mass * (part.mean - largest.mean) for part in parts) / divisor
    variance = sum(part.mass * (part.variance + (part.mean - mean) ** 2) for part in parts) / divisor
    least, most = np.min([part.least for part in parts], 0), np.max([part.most for part in parts], 0)
    return replace(largest, mass=mass, mean=mean, variance=variance, least=least, most=most)


def moments(parts: Partitions, weighted: bool = True) -> Moments:
    return _merge(parts.gather(_measure, weighted, None, None))


def standardisation(parts: Partitions, plain: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, unmoved by a few wild values such as a sensor's -9999."""
    mean, variance, least, most = plain.mean, plain.variance, plain.least, plain.most
    unsettled = plain.varying
    for _ in range(2):
        reach = OUTLYING * np.sqrt(variance)
        unsettled = unsettled & ((least < mean - reach) | (most > mean + reach))
        if not unsettled.any():
            break
        trimmed = _merge(parts.gather(_measure, True, mean - reach, mean + reach))
        unsettled &= trimmed.varying
        mean, variance = np.where(unsettled, trimmed.mean, mean), np.where(unsettled, trimmed.variance, variance)
        least, most = trimmed.least, trimmed.most
    # A constant column still gets a deviation, so that a change in it counts.
    constant_deviation = 0.01 * np.where(np.abs(plain.least) < 1e-150, 1.0, np.abs(plain.least))
    return np.where(plain.varying, mean, plain.least), np.where(plain.varying, np.sqrt(variance), constant_deviation)
