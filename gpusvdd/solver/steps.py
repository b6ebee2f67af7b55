"""The outer steps of working-set SMO, with many problems advancing together.

Each step chooses a working set, forms its Gram matrix, runs SMO on that, and updates the gradient with the
changed coefficients. It waits for the device once, to read the gaps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from gpusvdd.backends.protocol import Backend, Batch, Moves
from gpusvdd.backends.space import Array, Points

INNER_SHARE = 0.03  # A working set is solved to this share of the outer gap,
INNER_STEPS = 20  # or for this many SMO steps per row of it.
WIDTH = 4  # Working sets start at this multiple of the root of the problem's size: narrow ones are cheapest,
WIDEN_EVERY = 6  # until slow progress shows that many rows are free.
ALL_AT_ONCE = 320  # Rows up to which one working set holds them all.
SHRINK_EVERY, SHRINK_FROM = 6, 6000  # Steps, and rows of a problem.
BAND_SIZE, BAND_SHARE = 0.6, 0.03  # A band is worth solving if this small, and is solved to this share of the gap.
PATIENCE = 100  # Steps without a new lowest gap, where rounding may be the cause.


@dataclass
class Watch:
    """Decides when one problem's steps end: at the gap `stop`, or when it stalls."""

    stop: float
    noise: float  # About the smallest gap that the arithmetic can show.
    max_steps: float  # Of the batch's count.
    best: float = math.inf
    idle: float = 0

    def goes_on(self, highest: float, lowest: float, energy: float, steps: float) -> bool:
        gap = highest - lowest
        self.idle = 0 if gap < self.best else self.idle + (1 if gap < 1e4 * self.noise else 0.002)
        self.best = min(self.best, gap)
        return gap > self.stop and steps < self.max_steps and self.idle < PATIENCE


def new_batch(
    backend: Backend, points: Points, starts: np.ndarray, vectors: list[Array], steps: Array, busy: float = 0
) -> Batch:
    """`vectors` are beta, the gradient, the box and the linear term. A share `busy` of the rows is sure to move."""
    problems, longest = len(starts) - 1, int((starts[1:] - starts[:-1]).max())
    width = min(
        backend.working_set,
        64 * math.ceil(max(WIDTH * math.sqrt(longest), longest * (1 if longest <= ALL_AT_ONCE else busy)) / 64),
    )
    sets = backend.xp.zeros((problems, width), np.int32), backend.xp.zeros(problems, np.int32)
    beta, gradient, lower, upper, linear = vectors
    return Batch(points, starts, longest, beta, gradient, lower, upper, linear, *sets, steps)


def _as_moves(backend: Backend, batch: Batch, live: np.ndarray, rows: Array, changes: Array) -> Moves:
    xp = backend.xp
    firsts = xp.searchsorted(rows, backend.asarray(batch.starts[live]))
    counts = xp.searchsorted(rows, backend.asarray(batch.starts[live + 1])) - firsts
    places = xp.minimum(firsts[:, None] + xp.arange(int(counts.max())), len(rows) - 1)
    return Moves(rows[places].astype(np.int32), changes[places], counts.astype(np.int32))


def _solve_band(backend: Backend, batch: Batch, lines: Mapping[int, list[float]], watches: Mapping[int, Watch]) -> bool:
    """Shrinking: solve on the rows that could be part of a violating pair, then update the others just once."""
    xp, live = backend.xp, np.array(list(lines))
    ends = np.full((2, len(batch.starts) - 1), np.nan)
    ends[:, live] = np.array([line[:2] for line in lines.values()]).T
    owner = (
        xp.searchsorted(backend.asarray(batch.starts[1:]), xp.arange(len(batch.beta)), side="right")
        if len(ends.T) > 1
        else 0
    )
    highest, lowest = backend.asarray(ends)[:, owner]
    can_rise, can_fall = batch.beta < batch.upper, batch.beta > batch.lower
    band = xp.flatnonzero((can_rise & (batch.gradient <= highest)) | (can_fall & (batch.gradient >= lowest)))
    if len(band) > BAND_SIZE * np.diff(batch.starts)[live].sum():
        return False
    starts = backend.to_host(xp.searchsorted(band, backend.asarray(batch.starts)))
    vectors = [vector[band] for vector in (batch.beta, batch.gradient, batch.lower, batch.upper, batch.linear)]
    inner = new_batch(backend, batch.points[band], starts, vectors, batch.steps)
    goals = {p: max(watches[p].stop, BAND_SHARE * (line[0] - line[1])) for p, line in lines.items()}
    take_steps(backend, inner, {p: Watch(goal, watches[p].noise, watches[p].max_steps) for p, goal in goals.items()})
    changed = xp.flatnonzero(inner.beta != batch.beta[band])
    if len(changed):
        rows = band[changed]
        moves = _as_moves(backend, batch, live, rows, inner.beta[changed] - batch.beta[rows])
        batch.beta[rows] = inner.beta[changed]
        backend.update(batch, live, moves)
    return True


def take_steps(backend: Backend, batch: Batch, watches: Mapping[int, Watch]) -> None:
    """Advance the watched problems of `batch` until every watch is content."""
    live, longest = np.array(list(watches)), batch.longest
    for step in count(1):
        width = batch.members.shape[1]
        if step % WIDEN_EVERY == 0 and width < backend.working_set:
            batch.members = backend.xp.concatenate(
                [batch.members, batch.members[:, : backend.working_set - width]], axis=1
            )
        summary = zip(live.tolist(), backend.select(batch, live).tolist(), strict=True)
        lines = {problem: line for problem, line in summary if watches[problem].goes_on(*line)}
        if not lines:
            return
        live = np.array(list(lines))
        if longest >= SHRINK_FROM and step % SHRINK_EVERY == 0 and _solve_band(backend, batch, lines, watches):
            continue
        share = 0.0 if longest <= width else INNER_SHARE
        targets = np.array([max(watches[p].stop / 2, share * (line[0] - line[1])) for p, line in lines.items()])
        max_steps = int(min(INNER_STEPS * width, *(watches[p].max_steps - line[3] for p, line in lines.items())))
        backend.update(batch, live, backend.smo(batch, live, backend.gram(batch, live), targets, max_steps))
