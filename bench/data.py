"""Data for the benchmarks."""

from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale


def mixture(rows, columns, components=8, seed=0, dtype=np.float64):
    """Standardised Gaussian clusters, and each row's cluster."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(components, size=rows)
    X = 3 * rng.normal(size=(components, columns)).astype(dtype)[labels]
    X += rng.standard_normal((rows, columns), dtype)
    X -= X.mean(axis=0, dtype=np.float64)
    X /= X.std(axis=0, dtype=np.float64)
    return X, labels


def with_anomalies(rows, columns):
    X, y = mixture(rows, columns)[0], np.arange(rows) % 50 == 0
    X[y] = np.random.default_rng(1).uniform(-2.5, 2.5, (y.sum(), columns))
    return X, y.astype(int)


def classes(rows, columns, count):
    return make_classification(rows, columns, n_informative=columns // 2, n_classes=count, flip_y=0.03, random_state=0)


def generated_sets(anomalies, shrink):
    make = with_anomalies if anomalies else classes
    shapes = (
        [(2000, 20), (10_000, 100), (50_000, 4), (50_000, 32)] if anomalies else [(30_000, 20, 2), (15_000, 16, 10)]
    )
    return {"x".join(map(str, shape)): partial(make, max(500, int(shape[0] / shrink)), *shape[1:]) for shape in shapes}


def _read(path, standardise):
    with np.load(path) as arrays:
        X = arrays["X"].astype(np.float64)
        return scale(X) if standardise else X, arrays["y"]


def sets_in(folder, anomalies):
    """Every set in the folder. Anomaly sets are standardised."""
    return {path.stem: partial(_read, path, anomalies) for path in sorted(folder.glob("*.npz"))}


def at_most(count, X, y):
    """A random part of a set that a quadratic peer would take an hour on."""
    rows = np.random.default_rng(0).permutation(len(X))[:count] if len(X) > count else slice(None)
    return X[rows], y[rows]
