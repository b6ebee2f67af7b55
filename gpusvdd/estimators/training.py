"""The training data as pieces, whether it came as one array or as a Dask collection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends import choose
from gpusvdd.backends.protocol import Backend, DeviceMemoryError
from gpusvdd.backends.space import Array
from gpusvdd.estimators import inputs
from gpusvdd.estimators.labels import classes_of, label_numbers
from gpusvdd.partitions import InMemory, Partitions
from gpusvdd.partitions.piece import PARTITION_SHIFT, Piece

MOST_ROWS = 2_000_000_000  # The primitives number rows in 32 bits.
TINY, TINY_TOL = 64, 1e-11
ROW_OVERHEAD = 120  # Bytes of weights, ids, gradients and the like that a fit keeps for each row.


@dataclass
class Training:
    parts: Partitions  # Of pieces.
    lengths: list[int]
    columns: int
    classes: np.ndarray
    class_weights: np.ndarray  # Each class's total weight; one entry where there are no labels.

    def __post_init__(self) -> None:
        if not self.total_weight:
            raise ValueError("There is nothing to fit: the data has no rows, or every sample weight is zero.")

    @property
    def total_weight(self) -> float:
        return float(self.class_weights.sum())

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def whole(self) -> Piece | None:
        """All rows, unless they are on a cluster."""
        return self.parts.parts[0] if isinstance(self.parts, InMemory) else None

    def tightened(self, tol: float) -> float:
        """Tiny problems are solved to the end, at no cost worth counting."""
        return min(tol, TINY_TOL) if self.rows <= TINY else tol

    def per_row(self, piece: Piece, values: Array, otherwise: Any) -> np.ndarray:
        """A value for each row of `piece`, as a host array with one for each row of the data in memory."""
        values = piece.backend.to_host(values)
        if len(piece) == self.rows:
            return values
        result = np.full(self.rows, otherwise, values.dtype)
        result[piece.backend.to_host(piece.ids)] = values
        return result

    def in_memory(self, estimator: Any) -> Piece:
        if self.whole is None:
            raise TypeError(f"{type(estimator).__name__} fits in memory only. Call .compute(), or use BaggedSVDD.")
        return self.whole


def make_piece(
    X: Array, y: Any, sample_weight: Any, classes: np.ndarray, backend: Backend, names: inputs.Names, number: int = 0
) -> Piece:
    xp, rows = backend.xp, X.shape[0]
    if rows > MOST_ROWS:
        raise ValueError(
            f"{rows:,} rows are more than the {MOST_ROWS:,} of one array. Pass a Dask collection in parts."
        )
    labels = xp.zeros(rows, np.int32) if y is None else backend.asarray(label_numbers(y, classes, rows))
    ids = xp.arange(number << PARTITION_SHIFT, (number << PARTITION_SHIFT) + rows, dtype=np.int64)
    return Piece(
        backend, inputs.as_floats(X, backend, names), inputs.as_weights(sample_weight, rows, backend), labels, ids
    )


def backend_for(X: Array, device: str, work: float) -> Backend:
    # Only the CPU keeps sparse rows sparse.
    return choose(device, 0 if sparse.issparse(X) else work, X)


@contextmanager
def read_training(
    X: Any, y: Any, sample_weight: Any, device: str, work: Callable[[int, int], float]
) -> Iterator[Training]:
    if inputs.is_dask(X):
        from gpusvdd.estimators.lazy import cluster_training

        with cluster_training(X, y, sample_weight, device) as training:
            yield training
        return
    names, X = inputs.column_names(X), inputs.as_matrix(X)
    backend, classes = backend_for(X, device, work(*X.shape)), np.empty(0) if y is None else classes_of(y)
    try:
        with backend.activate():
            piece = make_piece(X, y, sample_weight, classes, backend, names)
            yield Training(InMemory(piece), [len(piece)], X.shape[1], classes, piece.class_weights(len(classes) or 1))
    except DeviceMemoryError as error:
        row_bytes = X.shape[1] * (2 * max(X.dtype.itemsize, 4) + 8) + ROW_OVERHEAD
        raise MemoryError(
            f"{error} If nothing else is using it, about {error.args[1] // row_bytes:,} rows of this width fit; X has "
            f"{X.shape[0]:,}. Pass float32, pass a Dask collection so that partitions take turns, or use device='cpu'."
        ) from error
