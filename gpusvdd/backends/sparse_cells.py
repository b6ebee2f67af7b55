"""A backend for the grid cells of sparse rows, which stay sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends.cpu import CpuBackend, sparse_cells
from gpusvdd.backends.space import Array


class SparseCellBackend(CpuBackend):
    """Cells are CSR matrices, and centres are dense. `to_host` makes cells dense too."""

    def __init__(self, low: np.ndarray, factor: np.ndarray, n_cells: int) -> None:
        self.blank = super().to_cells(np.zeros((1, len(low))), low, factor, n_cells)[0]

    def to_host(self, array: Array) -> Array:
        return array.toarray() ^ self.blank if sparse.issparse(array) else array

    def to_cells(self, X: Array, low: np.ndarray, factor: np.ndarray, n_cells: int) -> Array:
        return sparse_cells.to_cells(X, low, factor, n_cells, self.blank)

    def nearest_cell(self, cells: Array, centres: Array, n_cells: int, squared: bool) -> tuple[Array, Array]:
        return sparse_cells.nearest(cells, centres, squared, self.blank)

    def histograms(self, cells: Array, weight: Array, groups: Array, count: int, n_cells: int) -> Array:
        return sparse_cells.histograms(cells, weight, groups, count, n_cells, self.blank)

    def _cell_values(self, cells: Array, dtype: str) -> tuple[Any, np.ndarray]:
        blank = self.blank[cells.indices]
        offsets = np.subtract(cells.data ^ blank, blank, dtype=dtype)
        values = sparse.csr_array((offsets, cells.indices, cells.indptr), cells.shape)
        return values, values.power(2) @ np.ones(cells.shape[1], dtype)
