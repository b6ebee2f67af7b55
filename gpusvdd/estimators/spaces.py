"""From an estimator's parameters and the data's statistics to a kernel space."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends.space import SQUARED, Space
from gpusvdd.estimators.training import TINY, Training
from gpusvdd.partitions.moments import Moments, moments, standardisation
from gpusvdd.partitions.sampling import sample_rows

FEW_COLUMNS = 8  # Up to here, direct differences cost no more than dot products, and they do not cancel.
DISTANCE_ROWS = 1000


def _mean_distance(training: Training, deviation: np.ndarray, seed: int) -> float:
    from sklearn.metrics.pairwise import euclidean_distances

    sample = sample_rows(training.parts, training.total_weight, DISTANCE_ROWS, seed)
    X, weight = sample.X.astype(np.float64), sample.weight
    X = X @ sparse.diags_array(1 / deviation) if sparse.issparse(X) else (X - X[0]) / deviation
    # Only pairs of different rows count, however many equal rows a weight stands for.
    distances = euclidean_distances(X)
    pairs = weight @ (distances > 0) @ weight
    return float(weight @ distances @ weight / pairs) if pairs else 0.0


def arranged(space: Space, stats: Moments) -> Space:
    """`space` with the origin and the cheapest arithmetic that suit the data."""
    columns, dtype = len(stats.mean), "float32" if space.gaussian else "float64"
    if stats.is_sparse and stats.is_thin:
        origin = stats.sparse_origin * (space.gaussian | (space.mean != 0))
        return replace(space, origin=origin, dtype=dtype, sparse=True, wide=True)
    if not space.gaussian:
        return space
    if columns <= FEW_COLUMNS:
        return replace(space, origin=stats.typical, dtype=dtype, form=SQUARED)
    return replace(space, origin=stats.typical, dtype=dtype, sparse=stats.is_thin)


def kernel_space(
    estimator: Any, training: Training, standardize: bool | None, seed: int, any_origin: bool = False
) -> tuple[Space, float]:
    """The space, and `gamma` as a number. `standardize=None` follows scikit-learn's SVMs in every respect."""
    stats = moments(training.parts, weighted=standardize is not None)
    mean, deviation = np.zeros(training.columns), np.ones(training.columns)
    if standardize:
        mean, deviation = standardisation(training.parts, stats)
    elif estimator.kernel == "linear" and (standardize is False or (any_origin and not stats.is_sparse)):
        mean = stats.mean  # Neither a sphere nor a margin depends on the origin, and their rounding does.

    gamma = estimator.gamma
    if gamma == "auto":
        gamma = 1 / training.columns
    elif gamma == "mean-distance":
        gamma = 1 / (2 * _mean_distance(training, deviation, seed) ** 2 or 1)
    elif gamma == "scale" and standardize is None:
        gamma = 1 / (float((stats.variance + (stats.mean - stats.mean.sum() / training.columns) ** 2).sum()) or 1)
    elif gamma == "scale":
        gamma = 1 / (float(stats.varying.sum() if standardize else stats.variance.sum()) or 1)
    gamma = float(gamma)
    if gamma > 1e290:
        raise ValueError("The rows are too close together for float64 to square their distances. Scale the columns.")

    shape = (1.0, 1, 0.0) if estimator.kernel == "linear" else (gamma, int(estimator.degree), float(estimator.coef0))
    space = arranged(Space(estimator.kernel, shape[0], mean, deviation, mean, *shape[1:]), stats)
    return space.finest if training.rows <= TINY else space, gamma


def space_state(space: Space) -> dict[str, Any]:
    """The plain data from which `Space(**state)` rebuilds it."""
    return {field.name: getattr(space, field.name) for field in fields(space)}
