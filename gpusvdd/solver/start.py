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

SMALL = 4000  # Up to here, keeping every row's gradient costs less than sampling and scanning.
SHRINK, SAMPLE_TOL = 9, 0.03  # A sample has this fraction of the rows, and is solved this loosely.
SPARE_SHARE, SPARE_NOISE, SPARE_ROWS = 0.5, 17, 512  # What a pool holds besides the rows expected outside.
PROBE = 1024  # Rows from which to tell which rank ends the pool.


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
    if share > 0.7:
        return pool_of(problem, space, piece, model(points) + linear, complete=True)
    probe = piece.draw(max(PROBE, n // 100), rng)
    level = float(xp.sort(model(points[probe]) + linear[probe])[math.ceil(share * len(probe))])
    rank = model.exact_below(level, piece.X, points) + linear
    rows = xp.flatnonzero(rank <= level)
    if float(piece.weight[rows].sum()) * problem.bound < 1.02:
        order = xp.argsort(rank)
        rows = order[: 1 + int((piece.weight[order].cumsum() * problem.bound < spare).sum())]
    return pool_of(problem, space, piece.take(rows), rank[rows], complete=len(rows) == n)


def _whole_pool(problem: Problem, piece: Piece, space: Space) -> Pool:
    if isinstance(problem, OneClass):
        return pool_of(problem, space, piece, -piece.points(space).norms, complete=True)
    # A start from a sample gains two-class problems too little to be worth its code.
    return Pool(problem, space, piece, piece.backend.xp.zeros(len(piece)), complete=True)


def first_pools(problems: list[Problem], pieces: list[Piece], space: Space, seed: int) -> list[Pool]:
    """Each problem draws from the same seed, so its pool does not depend on the others in the batch."""
    posed = list(zip(problems, pieces, strict=True))
    large = [
        index for index, (problem, piece) in enumerate(posed) if isinstance(problem, OneClass) and len(piece) > SMALL
    ]
    rngs = {index: np.random.default_rng(seed) for index in large}
    rough = [replace(problems[index], tol=SAMPLE_TOL, max_steps=math.inf) for index in large]
    samples = [pieces[index].sample(len(pieces[index]) // SHRINK, rngs[index]) for index in large]
    models = dict(zip(large, solve(rough, samples, space, seed), strict=True)) if large else {}
    return [
        _ranked_pool(*own, models[index].expansion(), rngs[index]) if index in models else _whole_pool(*own, space)
        for index, own in enumerate(posed)
    ]


def solve(problems: list[Problem], pieces: list[Piece], space: Space, seed: int) -> list[Pool]:
    """Solve each problem exactly on its own piece, all in one batch."""
    return refine(InMemory(pieces), first_pools(problems, pieces, space, seed))
