"""k-medians on byte cells: assign each cell to its nearest centre, and move each centre to its cells' medians."""

import math
from dataclasses import dataclass

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.space import Array, Points
from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.progress import report

MOST_CANDIDATES = 24
MOST_MOVED = 0.7  # With a larger share of the centres moved, starting afresh is faster.


@dataclass(frozen=True)
class Metric:
    n_cells: int
    squared: bool  # Euclidean distance, which the backends give squared.


@dataclass
class Tally:
    """What some cells say of a set of centres. Tallies add across partitions."""

    cost: float
    histograms: np.ndarray  # (centres, columns, n_cells)
    far_cells: np.ndarray  # The cells farthest from their centres, to reseed empty clusters with.
    far_costs: np.ndarray


@dataclass
class Clustering:
    centres: np.ndarray
    cost: float
    used: int  # How many centres have any cell.
    iterations: int = 0


def seed_centres(sample: Piece, points: Points, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of several cells drawn by squared distance, take the one that lowers the total most."""
    n = len(sample)
    costs = np.full(n + 64, np.inf, points.space.dtype)
    tries, chosen = min(MOST_CANDIDATES, 2 + 4 * int(math.log(count))), [int(sample.draw(1, rng)[0])]
    for number in range(1, count):
        report("seeding", number / count)
        CPU.seed_costs(points[chosen[-1] : chosen[-1] + 1], points, sample.weight, costs, commit=True)
        # A new centre changes few costs once there are many, so the odds of being drawn may lag a little.
        if number % (1 + number // 64) == 0:
            odds = sample.weighted(sample.weight * costs[:n])
        candidates = odds.draw(tries, rng)
        chosen.append(
            candidates[CPU.seed_costs(points[candidates], points, sample.weight, costs, commit=False).argmin()]
        )
    return sample.X[chosen]


def random_centres(sample: Piece, count: int, rng: np.random.Generator) -> np.ndarray:
    return sample.X[np.resize(rng.permutation(len(sample)), count)]


def assign(cells: Piece, centres: np.ndarray, metric: Metric) -> tuple[Array, Array, Array]:
    """Each cell's nearest centre, its cost, and the clusters' histograms.

    The piece remembers the last answer, so that most cells need meet only the centres that have moved since.
    """
    backend, xp = cells.backend, cells.backend.xp

    def nearest(X: Array, among: np.ndarray) -> tuple[Array, Array]:
        return backend.nearest_cell(X, backend.asarray(among), metric.n_cells, metric.squared)

    def counted(rows: Array | slice, groups: Array) -> Array:
        return backend.histograms(cells.X[rows], cells.weight[rows], groups[rows], len(centres), metric.n_cells)

    last = cells.notes.get("assignment")
    has_moved = np.ones(len(centres), bool) if last is None else (last[0] != centres).any(axis=1)
    if last is None or has_moved.mean() > MOST_MOVED:
        groups, costs = nearest(cells.X, centres)
        histograms = counted(slice(None), groups)
    elif has_moved.any():
        _, old_groups, old_costs, histograms = last
        groups, costs = nearest(cells.X, centres[has_moved])
        groups = backend.asarray(np.flatnonzero(has_moved))[groups]
        worse = (costs > old_costs) | ((costs == old_costs) & (groups > old_groups))
        groups, costs = xp.where(worse, old_groups, groups), xp.minimum(costs, old_costs)
        lost = xp.flatnonzero(worse & backend.asarray(has_moved)[old_groups])
        groups[lost], costs[lost] = nearest(cells.X[lost], centres)
        switched = xp.flatnonzero(groups != old_groups)
        histograms = histograms + counted(switched, groups)
        histograms -= counted(switched, old_groups)
    else:
        return last[1:]
    cells.notes = {"assignment": (centres, groups, costs, histograms)}
    return groups, costs, histograms


def _tally(cells: Piece, centres: np.ndarray, metric: Metric) -> Tally:
    backend, xp = cells.backend, cells.backend.xp
    _, costs, histograms = assign(cells, centres, metric)
    histograms = backend.to_host(histograms)
    empty = int((histograms[:, 0].sum(axis=1) == 0).sum())
    far = xp.argsort(-costs)[:empty] if empty else xp.zeros(0, np.int64)
    total = float(((xp.sqrt(costs) if metric.squared else costs) * cells.weight).sum())
    return Tally(total, histograms, backend.to_host(cells.X[far]), backend.to_host(costs[far]))


def _added(*tallies: Tally) -> Tally:
    cells, costs = np.concatenate([t.far_cells for t in tallies]), np.concatenate([t.far_costs for t in tallies])
    far = np.argsort(-costs, kind="stable")[: len(tallies[0].histograms)]
    return Tally(sum(t.cost for t in tallies), np.add.reduce([t.histograms for t in tallies]), cells[far], costs[far])


def _moved(tally: Tally, centres: np.ndarray) -> tuple[Clustering, np.ndarray]:
    """How good `centres` are, and where they go next."""
    below = tally.histograms.cumsum(axis=2)
    medians, empty = (
        (2 * below >= below[:, :, -1:]).argmax(axis=2).astype(np.uint8),
        np.flatnonzero(below[:, 0, -1] == 0),
    )
    medians[empty] = centres[empty]
    fresh = tally.far_cells[tally.far_costs > 0][: len(empty)]
    medians[empty[: len(fresh)]] = fresh
    return Clustering(centres, tally.cost, len(centres) - len(empty)), medians


def cluster(cells: Partitions, centres: np.ndarray, metric: Metric, max_iter: int) -> Clustering:
    """Iterate while the cost falls, and return the cheapest state seen. Medians need not lower a Euclidean cost."""
    best = Clustering(centres, math.inf, 0)
    for iteration in range(max_iter + 1):
        report("assigning cells", iteration / max_iter)
        tally = cells.reduce(_added, cells.map(_tally, centres, metric))
        state, centres = cells.fetch(cells.call(_moved, tally, centres))
        if state.cost >= best.cost:
            break
        best = state
        if np.array_equal(centres, state.centres):
            break
    best.iterations = min(iteration + 1, max_iter)
    return best
