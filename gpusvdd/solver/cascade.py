"""Candidates from a cascade: solve stratified parts, then merge their support vectors in pairs, layer by layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpusvdd.backends.space import Space
from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.piece import Piece, join
from gpusvdd.partitions.sampling import piece_rng
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import Problem
from gpusvdd.solver.progress import report
from gpusvdd.solver.smo import solve_pools
from gpusvdd.solver.start import solve

STAND_INS = 256  # A part of one class has no support vectors, so this many of its rows pass up instead.

Layer = list[list[Pool]]  # For each problem, the models of its parts.


@dataclass(frozen=True)
class Cascade:
    problems: list[Problem]
    space: Space
    seed: int
    cuts: int  # Into how many parts each piece is cut.


def _stratified(piece: Piece, cuts: int, rng: np.random.Generator) -> list[Piece]:
    if cuts == 1 or not len(piece):
        return [piece] if len(piece) else []
    labels, order = piece.backend.to_host(piece.labels), rng.permutation(len(piece))
    order = order[np.argsort(labels[order], kind="stable")]
    # Every part gets a row of the rarer class.
    cuts = min(cuts, int(np.unique(labels, return_counts=True)[1].min()))
    return [piece.take(np.sort(order[start::cuts])) for start in range(cuts)]


def _survivors(pool: Pool) -> Pool:
    piece, beta = pool.support()
    if not len(piece):
        piece = pool.piece.take(np.arange(0, len(pool.piece), 1 + len(pool.piece) // STAND_INS))
        beta = piece.backend.xp.zeros(len(piece))
    return replace(pool, piece=piece, beta=beta, gradient=None)


def _regrouped(pools: list[Pool], counts: list[int]) -> Layer:
    remaining = iter(pools)
    return [[_survivors(next(remaining)) for _ in range(count)] for count in counts]


def _first_layer(pieces: list[Piece], plan: Cascade) -> Layer:
    rng = piece_rng(max(pieces, key=len), plan.seed)
    parts = [_stratified(piece, plan.cuts, rng) for piece in pieces]
    problems = [problem for problem, own in zip(plan.problems, parts, strict=True) for _ in own]
    return _regrouped(
        solve(problems, [part for own in parts for part in own], plan.space, plan.seed), list(map(len, parts))
    )


def _union(models: Sequence[Pool], problem: Problem, complete: bool = True) -> Pool:
    """Each model's coefficients sum to 0 and lie in the box, so together they are a feasible start."""
    piece, space = join([model.piece for model in models]), min((m.space for m in models), key=lambda s: s.precision)
    beta, steps = piece.backend.xp.concatenate([model.beta for model in models]), sum(m.steps for m in models)
    return Pool(problem, space, piece, beta, complete=complete, steps=steps)


def together(layers: Sequence[Layer]) -> Layer:
    return [[model for models in own for model in models] for own in zip(*layers, strict=True)]


def _next_layer(plan: Cascade, *layers: Layer) -> Layer:
    """Merge neighbours. An odd model passes up as it is."""
    layer = together(layers)
    pairs = [[own[start : start + 2] for start in range(0, len(own) - 1, 2)] for own in layer]
    unions = [_union(pair, problem) for problem, own in zip(plan.problems, pairs, strict=True) for pair in own]
    merged = _regrouped(solve_pools(unions), list(map(len, pairs)))
    return [new + old[2 * len(new) :] for new, old in zip(merged, layer, strict=True)]


def run_cascade(parts: Partitions, plan: Cascade, layer_count: float) -> list[Handle]:
    """The layers reached after `layer_count` merges. A part of `parts` is a list of pieces, one for each problem."""
    layers, cuts, done = parts.map(_first_layer, plan), plan.cuts, 0
    while done < layer_count and cuts * len(layers) > 1:
        report(f"merging {cuts * len(layers)} parts", 0.5)
        step = 1 if cuts > 1 else 2
        layers = [parts.call(_next_layer, plan, *layers[start : start + step]) for start in range(0, len(layers), step)]
        cuts, done = math.ceil(cuts / 2), done + 1
    return layers


def last_pools(layers: Sequence[Layer], plan: Cascade, complete: bool) -> list[Pool]:
    """For each problem, one pool of all that survived."""
    return [_union(models, problem, complete) for problem, models in zip(plan.problems, together(layers), strict=True)]
