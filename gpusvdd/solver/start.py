"""Starting near the answer: a model of a sample ranks the rows, and the outermost become the candidates."""

import math
from dataclasses import replace

import numpy as np

from gpusvdd.backends.space import Array, Space
from gpusvdd.partitions import InMemory
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import OneClass, Problem
from gpusvdd.solver.refine import refine

SHRINK = 9  # A sample has this fraction of the rows.
SMALLEST_SAMPLE = 600
SAMPLE_TOL = 0.03
DENSITY_ROWS = 64  # Where a sample is not worth solving, the plain mean of this many kernels ranks the rows.
SPARE_SHARE, SPARE_NOISE, SPARE_ROWS = 0.5, 17, 512  # What the pool holds besides the rows expected outside.
PROBE = 1024
SMALL = 4000  # Up to here, keeping every row's gradient costs less than scanning.


def pool_of(problem: Problem, space: Space, piece: Piece, rank: Array, complete: bool) -> Pool:
    """A one-class pool on all of `piece`, starting with the rows of lowest `rank` at their bounds."""
    xp = piece.backend.xp
    beta, upper = problem.box(piece)
    order = xp.argsort(rank)
    room = xp.minimum(upper[order], 1.0)
    left = 1.0 - (room.cumsum() - room)
    beta[order] = xp.where(left > room * (1 - 1e-9), room, left * (left > 1e-9 * room))
    return Pool(problem, space, piece, beta, complete=complete)


def _ranked_pool(problem: Problem, piece: Piece, model: Expansion, rng: np.random.Generator) -> Pool:
    xp, space, n = piece.backend.xp, model.space, len(piece)
    points, linear = piece.points(space), problem.linear(piece, space)
    needed = 1 / (problem.bound * float(piece.weight.sum()))
    # The more support vectors the sample had, the better it ranks.
    spare = 1 + min(SPARE_SHARE, SPARE_NOISE / math.sqrt(len(model.z)))
    share = spare * needed + SPARE_ROWS / n
    if share > 0.7 or n <= SMALL:
        return pool_of(problem, space, piece, model(points) + linear, complete=True)
    if n > 4 * PROBE:
        probe = piece.draw(max(PROBE, n // 100), rng)
        level = float(xp.sort(model(points[probe]) + linear[probe])[math.ceil(share * len(probe))])
        rank = model.exact_below(level, piece.X, points) + linear
    else:
        rank = model(points) + linear
        level = float(xp.sort(rank)[int(share * n)])
    rows = xp.flatnonzero(rank <= level)
    if float(piece.weight[rows].sum()) * problem.bound < 1.02:
        order = xp.argsort(rank)
        rows = order[: 1 + int((piece.weight[order].cumsum() * problem.bound < spare).sum())]
    return pool_of(problem, space, piece.take(rows), rank[rows], complete=len(rows) == n)


def first_pools(problems: list[Problem], pieces: list[Piece], space: Space, seed: int) -> list[Pool]:
    large = [
        index
        for index, (problem, piece) in enumerate(zip(problems, pieces, strict=True))
        if isinstance(problem, OneClass) and len(piece) >= SHRINK * SMALLEST_SAMPLE
    ]
    models = {}
    if large:
        rough = [replace(problems[index], tol=SAMPLE_TOL, max_steps=math.inf) for index in large]
        samples = [pieces[index].sample(len(pieces[index]) // SHRINK, np.random.default_rng(seed)) for index in large]
        solved = solve(rough, samples, space, seed)
        models = dict(zip(large, solved, strict=True))
    pools = []
    for index, (problem, piece) in enumerate(zip(problems, pieces, strict=True)):
        xp, rng = piece.backend.xp, np.random.default_rng(seed)
        if not isinstance(problem, OneClass):
            # A start from a sample gains two-class problems too little to be worth its code.
            pools.append(Pool(problem, space, piece, xp.zeros(len(piece)), complete=True))
        elif index in models:
            pools.append(_ranked_pool(problem, piece, models[index].expansion(), rng))
        else:
            few = piece.take(piece.draw(DENSITY_ROWS, rng))
            density = Expansion(piece.backend, space, few.X, xp.full(DENSITY_ROWS, 1 / DENSITY_ROWS))
            pools.append(_ranked_pool(problem, piece, density, rng))
    return pools


def solve(problems: list[Problem], pieces: list[Piece], space: Space, seed: int) -> list[Pool]:
    """Solve each problem exactly on its own piece, all in one batch."""
    return refine(InMemory(pieces), first_pools(problems, pieces, space, seed))
