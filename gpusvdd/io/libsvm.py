"""LIBSVM's text format. A file is a table of two text columns, and its features become a sparse matrix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gpusvdd.io import cells, delimited
from gpusvdd.io.pieces import Pieces

LABEL, FEATURES = "label", "features"
MOST_FEATURES = 1 << 24
_START = re.compile(
    r"(?:\s*#.*\n|\s*[-+.\d]+\s*\n){0,100}?\s*[-+.\deE]+([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#.*)?$", re.M
)


def starts(text: str) -> bool:
    return _START.match(text.replace("\r", "\n")) is not None


def holds(table: pa.Table) -> bool:
    return cells.origin(table, "format") == "libsvm"


def read(stream: IO[str], text: str, source: str) -> Iterator[pa.Table]:
    first_row = 1
    while text:
        lines = pc.split_pattern(pa.array([(text + stream.readline()).replace("\r", "\n")]), "\n").flatten()
        parts = pc.extract_regex(lines, rf"^\s*(?P<{LABEL}>[^\s#]+)\s*(?P<{FEATURES}>.*)").drop_null()
        table = cells.with_origin(pa.Table.from_struct_array(parts), source, first_row, ".")
        yield table.replace_schema_metadata({**table.schema.metadata, "format": "libsvm"})
        first_row += table.num_rows
        text = stream.read(delimited.PIECE_CHARACTERS)


def _matrix(table: pa.Table) -> sparse.csr_matrix:
    """The features, with index i in column i."""
    from sklearn.datasets import load_svmlight_file

    (column,) = cells.find_columns(table, [FEATURES])
    lines = [b"0 " + " ".join(line.split()).encode() + b"\n" for line in cells.as_text(table[column]).to_pylist()]

    def parse(lines: list[bytes]) -> sparse.csr_matrix:
        matrix = load_svmlight_file(BytesIO(b"".join(lines)), zero_based=True)[0]
        if not np.isfinite(matrix.data).all():
            raise ValueError("a value is NaN or infinite")
        if matrix.shape[1] > MOST_FEATURES:
            raise ValueError(f"an index is above {MOST_FEATURES:,}")
        return matrix

    try:
        return parse(lines)
    except (ValueError, OverflowError):
        for row, line in enumerate(lines):
            try:
                parse([line])
            except (ValueError, OverflowError) as error:
                raise ValueError(
                    f"{cells.quoted(table, row, column)} is not LIBSVM's index:value ({error})."
                ) from error
        raise


@dataclass(frozen=True)
class SparsePreparation:
    """The counterpart of `Preparation` for LIBSVM text. Values are used as they are."""

    first_index: int
    width: int

    @classmethod
    def fit(cls, tables: Pieces) -> "SparsePreparation":
        low, high = tables.reduce(_index_range, lambda a, b: (min(a[0], b[0]), max(a[1], b[1])))
        return cls(low, high - low + 1)

    @property
    def columns(self) -> list[str]:
        return [FEATURES]

    @property
    def numeric(self) -> list[str]:
        return []

    @property
    def categories(self) -> dict[str, list[str]]:
        return {}

    def name(self, column: int) -> str:
        return f"feature {column + self.first_index}" if column < self.width else "a new feature"

    def encode(self, table: pa.Table) -> sparse.csr_matrix:
        """The known features, then one column that counts the row's other features."""
        found = _matrix(table).tocoo()
        columns = found.col - self.first_index
        known = (columns >= 0) & (columns < self.width)
        entries = np.where(known, found.data, found.data != 0), (found.row, np.where(known, columns, self.width))
        return sparse.csr_matrix(entries, shape=(table.num_rows, self.width + 1))

    def transform(self, encoded: sparse.csr_matrix) -> sparse.csr_matrix:
        return encoded[:, : self.width]

    def faulty(self, encoded: sparse.csr_matrix) -> np.ndarray:
        return encoded[:, self.width].toarray().ravel() > 0

    def blame(self, encoded: sparse.csr_matrix, shares: np.ndarray) -> np.ndarray:
        faulty = self.faulty(encoded)[:, None]
        return np.hstack([shares * ~faulty, faulty])


def _index_range(table: pa.Table) -> tuple[int, int]:
    indices = _matrix(table).indices
    return int(indices.min(initial=1)), int(indices.max(initial=1))
