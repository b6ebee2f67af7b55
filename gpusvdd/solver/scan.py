"""Finding the rows outside a pool that violate the KKT conditions of its solution."""

import math
from dataclasses import dataclass

from gpusvdd.backends.space import Array
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import OneClass, Problem

NEAR_MISS = 0.005  # Rows this close to violating, relative to the problem's scale, join the pool too.
COSTLY_SCAN, PROBE = 5e8, 256  # Kernel values, and rows.
FEWEST = 1024  # A round may always add this many rows, and otherwise at most doubles the pool.


@dataclass
class Boundary:
    """What a scan needs of a solved pool."""

    problem: Problem
    model: Expansion
    rise_below: float  # A zero coefficient that can rise is suspect when its gradient is below this.
    fall_above: float
    ids: Array  # Of the pool's rows.
    limit: int
    course: tuple[str, float]  # A name for this run of models, if it is tracked, and how far they have moved.


@dataclass
class Suspects:
    piece: Piece
    gradient: Array
    violation: Array
    reach: float

    def __sizeof__(self) -> int:
        return self.piece.__sizeof__()

    def worst(self, limit: int) -> "Suspects":
        if len(self.piece) <= limit:
            return self
        rows = self.piece.backend.xp.argsort(-self.violation)[:limit]
        return Suspects(self.piece.take(rows), self.gradient[rows], self.violation[rows], self.reach)


def _boundary(pool: Pool, part_count: int) -> Boundary:
    ends = [end for end in (pool.highest, pool.lowest) if math.isfinite(end)] or [0.0]
    tracked = isinstance(pool.problem, OneClass) and pool.space.gaussian
    margin = NEAR_MISS * pool.scale
    limit = max(FEWEST, min(len(pool.piece), 4 * len(pool.piece) // part_count))
    return Boundary(
        pool.problem,
        pool.expansion(),
        max(ends) + margin,
        min(ends) - margin,
        pool.piece.ids,
        limit,
        (pool.course if tracked else "", pool.travelled),
    )


def boundaries(pools: list[Pool], part_count: int) -> list[Boundary | None]:
    return [None if pool.finished else _boundary(pool, part_count) for pool in pools]


def _unmark(mask: Array, piece: Piece, ids: Array) -> None:
    """Clear `mask` at those of `ids` that are in `piece`, whose own ids ascend."""
    xp, first = piece.backend.xp, int(piece.ids[0])
    consecutive = int(piece.ids[-1]) - first == len(piece) - 1
    places = (ids - first if consecutive else xp.searchsorted(piece.ids, ids)).clip(0, len(piece) - 1)
    mask[places[piece.ids[places] == ids]] = False


def _screened(piece: Piece, boundary: Boundary) -> tuple[Array, Array, float]:
    """For a one-class Gaussian model: some rows, and their gradients, which are exact below the level returned.

    The rows left out are in the pool, or are inside for certain.
    """
    xp, model, level, (course, travelled) = piece.backend.xp, boundary.model, boundary.rise_below, boundary.course
    # Lower bounds from earlier scans still hold, less the distance that the model has moved since.
    floors = piece.notes[course] if course in piece.notes else xp.zeros(len(piece))
    wanted, points = floors <= level + travelled, piece.points(model.space)
    _unmark(wanted, piece, boundary.ids)
    rows = xp.flatnonzero(wanted)
    if len(rows) > 4 * boundary.limit and len(rows) * len(model.z) > COSTLY_SCAN:
        # A rough model has far more violators than a round takes, and only those taken need exact sums.
        probe = xp.sort(model(points, rows[:: len(rows) // PROBE]))
        level = min(level, float(probe[len(probe) * boundary.limit // len(rows) + 2]) * (1 + 1e-9) + 1e-300)
    gradient = model.exact_below(level, piece.X, points, rows)
    floors[rows] = gradient + travelled
    piece.notes = {course: floors}
    return rows, gradient, level


def _scan(piece: Piece, boundary: Boundary) -> Suspects:
    xp, model, problem = piece.backend.xp, boundary.model, boundary.problem
    points = piece.points(model.space)
    if boundary.course[0]:
        rows, gradient, level = _screened(piece, boundary)
        found = xp.flatnonzero(gradient < level)
        violation = boundary.rise_below - gradient[found]
    else:
        outside = xp.ones(len(piece), bool)
        _unmark(outside, piece, boundary.ids)
        rows = xp.flatnonzero(outside)
        gradient, can_rise = (
            model(points, rows) + problem.linear(piece, model.space)[rows],
            problem.box(piece)[1][rows] > 0,
        )
        violation = xp.where(can_rise, boundary.rise_below - gradient, gradient - boundary.fall_above)
        found = xp.flatnonzero(violation > 0)
        violation = violation[found]
    if len(found) > boundary.limit:
        worst = xp.argsort(-violation)[: boundary.limit]
        found, violation = found[worst], violation[worst]
    return Suspects(piece.take(rows[found]), gradient[found], violation, float(points.norms.max()))


def scan_part(pieces: list[Piece], boundaries: list[Boundary | None]) -> list[Suspects | None]:
    """For each boundary, the worst of the rows of its piece that violate it or nearly do."""
    pairs = zip(pieces, boundaries, strict=True)
    return [_scan(piece, boundary) if boundary and len(piece) else None for piece, boundary in pairs]
