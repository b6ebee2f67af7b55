"""Candidates from bags: solve disjoint bags side by side (map), then merge their support vectors (reduce)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpusvdd.backends.space import Space
from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.piece import Piece, join
from gpusvdd.partitions.sampling import piece_rng
from gpusvdd.solver.checkpoint import Checkpoint
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import Problem
from gpusvdd.solver.progress import report
from gpusvdd.solver.refine import refine
from gpusvdd.solver.start import pool_of, solve


@dataclass(frozen=True)
class Bagging:
    problem: Problem  # On all rows.
    space: Space
    total_weight: float
    seed: int
    bags_per_part: int = 1
    checkpoint: str | None = None

    def deal(self, piece: Piece) -> np.ndarray:
        """Each row's bag. Rows are dealt in rounds, each from a random bag on: a shuffle would miss the cache."""
        count = self.bags_per_part
        firsts = piece_rng(piece, self.seed).integers(count, size=(len(piece) // count + 1, 1), dtype=np.int32)
        return ((firsts + np.arange(count, dtype=np.int32)) % count).ravel()[: len(piece)]


def _bags_of(piece: Piece, plan: Bagging) -> list[Piece]:
    if plan.bags_per_part == 1:
        return [piece] if len(piece) else []
    bag_of = plan.deal(piece)
    order = np.argsort(bag_of.astype(np.min_scalar_type(plan.bags_per_part)), kind="stable")
    return [piece.take(rows) for rows in np.split(order, np.bincount(bag_of).cumsum()) if len(rows)]


def _solve_part(piece: Piece, plan: Bagging) -> list[Pool]:
    """Each bag's solution, cut down to its support vectors."""
    piece = piece.with_weight_only()
    bags = _bags_of(piece, plan)
    problems = [
        replace(plan.problem, bound=plan.problem.bound * plan.total_weight / float(b.weight.sum())) for b in bags
    ]
    stores = [
        Checkpoint(plan.checkpoint, p, plan.space, b) for p, b in zip(problems, bags, strict=True) if plan.checkpoint
    ]
    solved = {index: pool for index, store in enumerate(stores) if (pool := store.read())}
    waiting = [index for index in range(len(bags)) if index not in solved]
    for start in range(0, len(waiting), piece.backend.batch_limit):
        report("solving bags", len(solved) / len(bags))
        group = waiting[start : start + piece.backend.batch_limit]
        pools = solve([problems[i] for i in group], [bags[i] for i in group], plan.space, plan.seed)
        for index, pool in zip(group, pools, strict=True):
            support, beta = pool.support()
            solved[index] = replace(pool, piece=support, beta=beta, gradient=None)
            if stores:
                stores[index].write(solved[index])
    return [solved[index] for index in range(len(bags))]


def solve_bags(parts: Partitions, plan: Bagging) -> list[Handle]:
    """A list of solved bags for each part."""
    return parts.map(_solve_part, plan)


def _contained_once(bags: list[Pool], union: Pool) -> Pool:
    """The published rule: keep the support vectors that lie in or on exactly one bag's sphere."""
    xp, piece = union.piece.backend.xp, union.piece
    counts, depth = xp.zeros(len(piece), np.int64), xp.zeros(len(piece))
    for bag in bags:
        gradient = bag.expansion()(piece.points(bag.space)) + bag.problem.linear(piece, bag.space)
        counts += gradient >= bag.inside
        depth += gradient
    once = xp.flatnonzero(counts == 1)
    # With no such row, the nearest thing to the rule is the rows in the fewest spheres.
    rows = once if len(once) else xp.flatnonzero(counts == counts.min())
    kept = piece.take(rows)
    problem = replace(union.problem, bound=max(union.problem.bound, 1 / float(kept.weight.sum())))
    return pool_of(problem, union.space, kept, depth[rows], complete=True)


def _union(results: Sequence[list[Pool]], problem: Problem, merge: str) -> list[Pool]:
    """The bags' support vectors in the whole problem's box, starting from the weighted mean of the bags' models."""
    bags = [bag for part in results for bag in part]
    piece, space = join([bag.piece for bag in bags]), min((bag.space for bag in bags), key=lambda s: s.precision)
    xp, upper = piece.backend.xp, problem.box(piece)[1]
    beta = xp.concatenate([bag.beta * (problem.bound / bag.problem.bound) for bag in bags])
    beta = xp.where(beta > upper * (1 - 1e-12), upper, beta)
    pool = Pool(problem, space, piece, beta, complete=merge != "exact")
    return [_contained_once(bags, pool) if merge == "containment" else pool]


def _as_only_view(piece: Piece) -> list[Piece]:
    return [piece.with_weight_only()]


def merge_bags(parts: Partitions, bags: list[Handle], problem: Problem, merge: str) -> Handle:
    """A list of one solved pool. Only `merge="exact"` goes back to the rows in `parts`."""
    return refine(parts.derive(_as_only_view), parts.merge(_union, bags, problem, merge))
