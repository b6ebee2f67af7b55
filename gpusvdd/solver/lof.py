"""The local outlier factor (Breunig et al.) of any row, against a few small samples."""

from dataclasses import dataclass

import numpy as np

from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import ABSOLUTE, SQUARED, Array, Points, Space
from gpusvdd.partitions.piece import as_dense

EPSILON = 1e-10  # As scikit-learn's: keeps the density of many equal rows finite.


def draw_samples(rows: int, size: int, rounds: int, least_drawn_first: bool, rng: np.random.Generator) -> np.ndarray:
    """(rounds, size) row numbers, with no repeat in a round."""
    if not least_drawn_first:
        return np.stack([rng.choice(rows, size, replace=False) for _ in range(rounds)])
    if rounds * size <= rows:
        return rng.choice(rows, (rounds, size), replace=False)
    counts, samples = np.zeros(rows), np.empty((rounds, size), np.int64)
    for sample in samples:
        sample[:] = np.argpartition(counts + rng.random(rows), size - 1)[:size]
        counts[sample] += 1
    return samples


@dataclass
class Samples:
    """Plain host data. `reach` and `density` are (rounds, size); `rows` is (rounds * size, columns)."""

    metric: str
    mean: np.ndarray
    deviation: np.ndarray
    neighbors: int
    rows: np.ndarray
    reach: np.ndarray
    density: np.ndarray


class Scorer:
    """`Samples` on a device."""

    def __init__(self, backend: Backend, samples: Samples) -> None:
        self.backend, self.samples = backend, samples
        self.space = Space.of_distance(
            samples.mean, samples.deviation, ABSOLUTE if samples.metric == "manhattan" else SQUARED
        )
        self.points = self.prepare(backend.asarray(samples.rows))
        self.reach, self.density = backend.asarray(samples.reach), backend.asarray(samples.density)

    def prepare(self, X: Array) -> Points:
        points = self.backend.prepare(as_dense(X), self.space)
        if self.samples.metric == "cosine":
            # Between rows of squared length 1/2, the squared distance is the cosine distance. Zero rows stay zero.
            points.values /= self.backend.xp.sqrt(2 * points.norms + (points.norms == 0))[:, None]
        return points

    def _sums(self, x: Points, rounds: slice) -> Array:
        size, samples = self.reach.shape[1], self.samples
        z = self.points if rounds.stop is None else self.points[rounds.start * size : rounds.stop * size]
        return self.backend.lof(
            x, z, self.reach[rounds], self.density[rounds], samples.neighbors, samples.metric == "euclidean"
        )

    def index(self, X: Array) -> Array:
        """Each row's mean LOF over the rounds."""
        _, reach, density = self._sums(self.prepare(X), slice(None))
        # A running sum adds the rounds in order, whatever the batch.
        return ((reach.astype(np.float64) + EPSILON) * density).cumsum(axis=0)[-1] / len(reach)

    def learn(self, floor: float) -> Array:
        """Fill in the samples' k-distances and densities. Returns (rounds, size): each row's LOF within its sample."""
        xp, (rounds, size) = self.backend.xp, self.reach.shape
        within = xp.empty((rounds, size))
        for number in range(rounds):
            own, one = self.points[number * size : (number + 1) * size], slice(number, number + 1)
            distances = self.backend.to_host(self._sums(own, one)[0, 0])
            typical = np.median(distances[distances > 0]) if distances.any() else 1.0
            self.reach[number] = self.backend.asarray(np.maximum(distances, floor * typical), np.float32)
            self.density[number] = 1 / (self._sums(own, one)[1, 0] + EPSILON)
            within[number] = self._sums(own, one)[2, 0] / self.density[number]
        self.samples.reach, self.samples.density = self.backend.to_host(self.reach), self.backend.to_host(self.density)
        return within
