"""Each column's range, cut into equal cells."""

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.space import Array
from gpusvdd.partitions.piece import as_dense

MOST_VALUES = 1 << 21  # To sort.
# A value is wild when it lies this many spans beyond the middle 80% of its column, or beyond the middle half.
FENCES = ((0.1, 8.0), (0.25, 200.0))
BERTH = 0.25  # A range grows by this share toward wild values, so that they get cells apart from the rest.


def fenced_range(sample: Array, clip: float, least: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `clip` and `1 - clip` order statistics of each column's values that are not wild.

    Up to a quarter of the rows may be wild, all on one side. Where the range collapses, it is `least` to `most`.
    """
    sample = as_dense(sample[:: 1 + sample.shape[0] // max(1000, MOST_VALUES // sample.shape[1])])
    ordered, (n, d) = np.sort(CPU.asarray(sample.T, sample.dtype)).T, sample.shape
    low, high = np.full(d, -np.inf), np.full(d, np.inf)
    for share, spans in FENCES:
        a, b = ordered[[int(share * n), n - 1 - int(share * n)]].astype(np.float64)
        reach = np.where(b > a, spans * (b - a), np.inf)
        low, high = np.maximum(low, a - reach), np.minimum(high, b + reach)
    under, over, dropped = (ordered < low).sum(axis=0), (ordered > high).sum(axis=0), max(1, int(clip * n))
    columns = np.arange(d)
    low, high = (
        ordered[np.minimum(under + dropped, n - 1), columns],
        ordered[np.maximum(n - 1 - over - dropped, 0), columns],
    )
    low, high = low.astype(np.float64), high.astype(np.float64)
    berth = BERTH * (high - low)
    collapsed, low, high = high <= low, low - berth * (under > dropped), high + berth * (over > dropped)
    return np.where(collapsed, least, low), np.where(collapsed, most, high)
