"""The loop that makes every trainer exact: solve on the candidates, scan all rows, add the violators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpusvdd.backends.space import Array
from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.piece import Piece, join
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import OneClass, Problem
from gpusvdd.solver.progress import report
from gpusvdd.solver.smo import solve_pools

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


def _boundaries(pools: list[Pool], part_count: int) -> list[Boundary | None]:
    return [None if pool.finished else _boundary(pool, part_count) for pool in pools]


def _scan(piece: Piece, boundary: Boundary) -> Suspects:
    """The rows of `piece`, whose ids ascend, that are outside the pool and violate the KKT conditions or nearly do."""
    xp, model, problem = piece.backend.xp, boundary.model, boundary.problem
    points, (course, travelled) = piece.points(model.space), boundary.course
    # Lower bounds from earlier scans still hold, less the distance that the model has moved since.
    floors = piece.notes.get(course) if course else None
    wanted = xp.ones(len(piece), bool) if floors is None else floors <= boundary.rise_below + travelled
    first = int(piece.ids[0])
    if int(piece.ids[-1]) - first == len(piece) - 1:
        places = boundary.ids - first
        wanted[places[(places >= 0) & (places < len(piece))]] = False
    else:
        places = xp.minimum(xp.searchsorted(piece.ids, boundary.ids), len(piece) - 1)
        wanted[places[piece.ids[places] == boundary.ids]] = False
    rows, one_class = xp.flatnonzero(wanted), isinstance(problem, OneClass)
    level = boundary.rise_below
    if course and len(rows) > 4 * boundary.limit and len(rows) * len(model.z) > COSTLY_SCAN:
        # A rough model has far more violators than a round takes, and only those taken need exact sums.
        probe = xp.sort(model(points, rows[:: len(rows) // PROBE]))
        level = min(level, float(probe[len(probe) * boundary.limit // len(rows) + 2]) * (1 + 1e-9) + 1e-300)
    gradient = model.exact_below(level if one_class else math.inf, piece.X, points, rows)
    if course:
        floors = xp.zeros(len(piece)) if floors is None else floors
        floors[rows] = gradient + travelled
        piece.notes = {course: floors}
    else:
        gradient += problem.linear(piece, model.space)[rows]
    violation = level - gradient
    if not one_class:
        violation = xp.where(problem.box(piece)[1][rows] > 0, violation, gradient - boundary.fall_above)
    found = xp.flatnonzero(violation > 0)
    if len(found) > boundary.limit:
        found = found[xp.argsort(-violation[found])[: boundary.limit]]
    violation = violation[found] + (boundary.rise_below - level)
    return Suspects(piece.take(rows[found]), gradient[found], violation, float(points.norms.max()))


def _scan_part(pieces: list[Piece], boundaries: list[Boundary | None]) -> list[Suspects | None]:
    pairs = zip(pieces, boundaries, strict=True)
    return [_scan(piece, boundary) if boundary and len(piece) else None for piece, boundary in pairs]


def _extended(pool: Pool, found: list[Suspects]) -> Pool:
    xp = pool.piece.backend.xp
    gradient, violation = xp.concatenate([s.gradient for s in found]), xp.concatenate([s.violation for s in found])
    new = Suspects(join([s.piece for s in found]), gradient, violation, max(s.reach for s in found))
    new = new.worst(max(FEWEST, len(pool.piece)))
    return replace(
        pool,
        piece=join([pool.piece, new.piece]),
        beta=xp.concatenate([pool.beta, xp.zeros(len(new.piece))]),
        gradient=xp.concatenate([pool.gradient, new.gradient]),
        reach=max(pool.reach, new.reach),
    )


def _absorb(scans: Sequence[list[Suspects | None]], pools: list[Pool]) -> list[Pool]:
    """Add the suspects and solve again. If that moves nothing, the pool's optimum is everyone's."""
    pools, open_ = list(pools), [index for index, pool in enumerate(pools) if not pool.finished]
    grown = [_extended(pools[index], [found for scan in scans if (found := scan[index])]) for index in open_]
    for index, before, after in zip(open_, grown, solve_pools(grown), strict=True):
        same_space = after.space.precision == before.space.precision
        nothing_new = after.steps == before.steps or len(after.piece) == len(pools[index].piece)
        # By Cauchy and Schwarz, no row's Gaussian sum moves further than the model does in kernel space.
        moved = float(((after.beta - before.beta) * (after.gradient - before.gradient)).sum())
        travelled = before.travelled + 1.01 * math.sqrt(abs(moved)) + after.noise
        pools[index] = replace(after, scanned=same_space and nothing_new, travelled=travelled)
    return pools


def _all_finished(pools: list[Pool]) -> bool:
    return all(pool.finished for pool in pools)


def refine(parts: Partitions, pools: Handle) -> Handle:
    """Solve each pool's problem on all rows. A part of `parts` is a list of pieces, one for each pool.

    The results meet the KKT conditions within `tol` on every row, however the candidates were chosen,
    unless their `gap` says otherwise. Rows are added and never dropped, so the loop ends.
    """
    pools = parts.call(solve_pools, pools)
    while not parts.fetch(parts.call(_all_finished, pools)):
        report("checking every row", 0.9)
        scans = parts.map(_scan_part, parts.call(_boundaries, pools, len(parts)))
        pools = parts.merge(_absorb, scans, pools)
    return pools
