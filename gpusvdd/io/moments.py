"""The estimators' own robust moments, over a table in pieces."""

from functools import partial
from operator import add

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.io.pieces import Pieces
from gpusvdd.partitions.moments import Moments, Range, measure, merged, without_wild_values


def _measured(rows: np.ndarray, within: Range) -> list[Moments | None]:
    return [measure(CPU, CPU.asarray(rows, np.float64), np.ones(len(rows)), within)]


def robust_moments(matrices: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation, with gaps skipped."""

    def moments(within: Range = None) -> Moments:
        return merged(matrices.reduce(partial(_measured, within=within), add))

    return without_wild_values(moments(), moments)
