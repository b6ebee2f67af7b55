"""Candidates from entropy: a row far from all others is about equally far from each, so its entropy is high."""

import math
from dataclasses import replace

import numpy as np

from gpusvdd.backends.space import Array, Space
from gpusvdd.partitions import InMemory
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import Problem
from gpusvdd.solver.refine import refine
from gpusvdd.solver.start import first_pools


def entropy_deficit(piece: Piece, space: Space, anchor_count: int | None, seed: int) -> tuple[Array, float]:
    """`log m - H` for each row, and `log m`, where `H` is the entropy of its kernel distances to `m` anchor rows.

    The deficit is computed directly, since `H` is within rounding of `log m` for the rows that matter.
    """
    backend, xp, total = piece.backend, piece.backend.xp, float(piece.weight.sum())
    anchors = piece.sample(anchor_count or len(piece), np.random.default_rng(seed))
    count = max(round(total), len(piece)) - 1 if anchors is piece else anchor_count or 0
    coef, points = anchors.weight / total, piece.points(space)
    # A row is not its own anchor.
    own = xp.zeros(len(piece))
    own[xp.searchsorted(piece.ids, anchors.ids)] = xp.minimum(coef, 1 / total if anchors is piece else 1 / count)
    rest = xp.maximum(1 - own, 1e-12)

    # Distances are measured as 1 + u against K_ii + mean(K_jj), which takes no pass of its own to find. With
    # f(u) = (1 + u) log1p(u) - u, the deficit is (mean(f(u)) - f(mean(u))) / (1 + mean(u)).
    z = anchors.points(space)
    anchor_diagonal = backend.diagonal(z)
    mean_diagonal = 1.0 if space.gaussian else (anchor_diagonal * coef).sum()
    scales = 2 / xp.maximum(backend.diagonal(points) + mean_diagonal, 1e-300)
    terms, u = backend.entropy(points, z, coef, (anchor_diagonal - mean_diagonal) / 2, scales)
    terms, u = (terms - own) / rest, (u + own) / rest
    apart = 1 + u > 8 * space.error(0.0)
    u = u * apart
    at_mean = xp.where(abs(u) < 1e-4, u * u * (0.5 - u / 6), (1 + u) * xp.log1p(u) - u)
    return apart * xp.maximum(terms - at_mean, 0.0) / (1 + u), math.log(max(count, 1))


def outermost(piece: Piece, deficit: Array, problem: Problem, keep: float, tau: float | None = None) -> Array:
    """The ascending rows of highest entropy: the share `keep` of the weight, or those within `tau` of the highest.

    More are added until the problem's box is feasible.
    """
    xp = piece.backend.xp
    order = xp.argsort(deficit)
    weight = piece.weight[order].cumsum()
    if tau is None:
        count = 1 + int((weight < keep * (1 - 1e-12) * weight[-1]).sum())
    else:
        count = int((deficit - deficit.min() <= tau * (deficit.max() - deficit.min())).sum())
    return xp.sort(order[: max(count, 1 + int((weight * problem.bound < 1 - 1e-12).sum()))])


def solve_reduced(
    problems: list[Problem], pieces: list[Piece], kept: list[Piece], space: Space, seed: int
) -> list[Pool]:
    """Solve each problem exactly on its piece, starting from the rows `kept` of it."""
    pools = zip(first_pools(problems, kept, space, seed), pieces, strict=True)
    return refine(InMemory(pieces), [replace(pool, complete=len(pool.piece) == len(piece)) for pool, piece in pools])
