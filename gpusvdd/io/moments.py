"""Each column's mean and deviation over a table in pieces, with gaps skipped."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from gpusvdd.io.pieces import Pieces

FAR = 6.0  # deviations


@dataclass(frozen=True)
class Moments:
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # of the differences from the mean
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, low: np.ndarray | float = -np.inf, high: np.ndarray | float = np.inf) -> "Moments":
        """The moments of the values between `low` and `high`."""
        kept = (rows >= low) & (rows <= high)
        count = kept.sum(axis=0)
        mean = rows.sum(axis=0, where=kept) / np.maximum(count, 1)
        squares = np.square(rows - mean).sum(axis=0, where=kept)
        return cls(
            count, mean, squares, rows.min(0, where=kept, initial=np.inf), rows.max(0, where=kept, initial=-np.inf)
        )

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.mean - self.mean
        weight = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * weight
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, self.mean + shift * weight, squares, low, high)

    @property
    def deviation(self) -> np.ndarray:
        """Exactly 0 for a constant column, whatever the rounding."""
        return np.where(self.low < self.high, np.sqrt(self.squares / np.maximum(self.count, 1)), 0.0)


def robust_moments(matrices: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation without the far values, so that one -9999 does not blind its column."""
    moments = matrices.reduce(Moments.of, add)
    mean, deviation = np.where(moments.low == moments.high, moments.low, moments.mean), moments.deviation
    for _ in range(2):
        low, high = mean - FAR * deviation, mean + FAR * deviation
        if ((moments.low >= low) & (moments.high <= high)).all():
            break
        moments = matrices.reduce(partial(Moments.of, low=low, high=high), add)
        varies = moments.deviation > 0
        mean, deviation = np.where(varies, moments.mean, mean), np.where(varies, moments.deviation, deviation)
    return mean, deviation
