"""k-medians on byte cells: assign each cell to its nearest centre, and move each centre to its cells' medians."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.space import Array, Points
from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import Piece, take_rows
from gpusvdd.solver.progress import report

MOST_CANDIDATES = 24
FEW_CENTRES, MOST_MOVED = 16, 0.7  # With so few centres, or a larger share of them moved, starting afresh is faster.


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
    return sample.backend.to_host(sample.X[chosen])


def random_centres(sample: Piece, count: int, rng: np.random.Generator) -> np.ndarray:
    return sample.backend.to_host(sample.X[np.resize(rng.permutation(len(sample)), count)])


class Assignment(NamedTuple):
    centres: np.ndarray
    groups: Array  # Each cell's nearest centre.
    costs: Array
    histograms: Array


def _nearest(cells: Piece, centres: np.ndarray, metric: Metric, last: Assignment | None) -> tuple[Array, Array]:
    """A cell that is no further from a moved centre than it was from its own need meet no other."""
    backend, xp = cells.backend, cells.backend.xp

    def among(X: Array, some: np.ndarray) -> tuple[Array, Array]:
        return backend.nearest_cell(X, backend.asarray(some), metric.n_cells, metric.squared)

    if last is None or len(centres) <= FEW_CENTRES:
        return among(cells.X, centres)
    has_moved = (last.centres != centres).any(axis=1)
    if has_moved.mean() > MOST_MOVED:
        return among(cells.X, centres)
    groups, costs = among(cells.X, centres[has_moved])
    groups = backend.asarray(np.flatnonzero(has_moved))[groups]
    worse = (costs > last.costs) | ((costs == last.costs) & (groups > last.groups))
    groups, costs = xp.where(worse, last.groups, groups), xp.minimum(costs, last.costs)
    lost = xp.flatnonzero(worse & backend.asarray(has_moved)[last.groups])
    groups[lost], costs[lost] = among(take_rows(cells.X, lost), centres)
    return groups, costs


def _histograms(cells: Piece, groups: Array, shape: tuple[int, int], last: Assignment | None) -> Array:
    """Counted afresh, or corrected for the cells that changed their group."""
    backend, xp = cells.backend, cells.backend.xp
    if last is None or 3 * len(switched := xp.flatnonzero(groups != last.groups)) > len(groups):
        return backend.histograms(cells.X, cells.weight.astype(np.int32), groups, *shape)
    if not len(switched):
        return last.histograms
    weight, X = cells.weight[switched].astype(np.int32), take_rows(cells.X, xp.concatenate([switched, switched]))
    both = xp.concatenate([weight, -weight]), xp.concatenate([groups[switched], last.groups[switched]])
    histograms = backend.histograms(X, *both, *shape)
    histograms += last.histograms
    return histograms


def assign(cells: Piece, centres: np.ndarray, metric: Metric) -> Assignment:
    """The piece remembers the last answer, so that only what has changed since costs time."""
    last = cells.notes.get("assignment")
    if last is not None and np.array_equal(last.centres, centres):
        return last
    groups, costs = _nearest(cells, centres, metric, last)
    found = Assignment(centres, groups, costs, _histograms(cells, groups, (len(centres), metric.n_cells), last))
    cells.notes = {"assignment": found}
    return found


def _tally(cells: Piece, centres: np.ndarray, metric: Metric) -> Tally:
    backend, xp = cells.backend, cells.backend.xp
    _, _, costs, histograms = assign(cells, centres, metric)
    histograms = backend.to_host(histograms)
    total = float(((xp.sqrt(costs) if metric.squared else costs) * cells.weight).sum())
    if not (empty := len(centres) - np.count_nonzero(histograms[:, 0].any(axis=1))):
        return Tally(total, histograms, centres[:0], np.zeros(0))
    far = xp.argsort(-costs)[:empty]
    return Tally(total, histograms, backend.to_host(cells.X[far]), backend.to_host(costs[far]))


def _added(*tallies: Tally) -> Tally:
    cells, costs = np.concatenate([t.far_cells for t in tallies]), np.concatenate([t.far_costs for t in tallies])
    far = np.argsort(-costs, kind="stable")[: len(tallies[0].histograms)]
    histograms = sum((t.histograms for t in tallies), np.zeros(1, np.int64))
    return Tally(sum(t.cost for t in tallies), histograms, cells[far], costs[far])


def _moved(tally: Tally, centres: np.ndarray) -> tuple[Clustering, np.ndarray]:
    """How good `centres` are, and where they go next."""
    weights = tally.histograms[:, 0].sum(axis=1)
    medians, empty = CPU.medians(tally.histograms, weights), np.flatnonzero(weights == 0)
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
