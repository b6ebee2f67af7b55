"""Samples of all rows, drawn piece by piece."""

import math
from collections.abc import Sequence

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import PARTITION_SHIFT, Piece, join


def piece_rng(piece: Piece, seed: int) -> np.random.Generator:
    """A generator of this piece's own, the same wherever and however often its task runs."""
    return np.random.default_rng([seed, int(piece.ids[0]) >> PARTITION_SHIFT if len(piece) else 0])


def to_host(piece: Piece) -> Piece:
    return Piece(CPU, *(piece.backend.to_host(array) for array in (piece.X, piece.weight, piece.labels, piece.ids)))


def _share(piece: Piece, rows_per_weight: float, seed: int) -> Piece:
    piece = piece.with_weight_only()
    return to_host(piece.sample(math.ceil(float(piece.weight.sum()) * rows_per_weight - 1e-9), piece_rng(piece, seed)))


def sample_rows(parts: Partitions, total_weight: float, count: int, seed: int) -> Piece:
    """About `count` weighted rows that stand for all, on the host."""
    return join(parts.gather(_share, count / total_weight, seed))


def _own_rows(piece: Piece, ids: np.ndarray) -> Piece:
    first = int(piece.ids[0]) if len(piece) else 0
    return to_host(piece.take(ids[(ids >= first) & (ids < first + len(piece))] - first))


def fetch_rows(parts: Partitions, lengths: Sequence[int], rows: np.ndarray) -> Piece:
    """The rows at these places in the whole data, on the host."""
    firsts = np.cumsum([0, *lengths])
    owner = np.searchsorted(firsts, rows, side="right") - 1
    found = join(parts.gather(_own_rows, (owner << PARTITION_SHIFT) + rows - firsts[owner]))
    return found if len(parts) == 1 else found.take(np.argsort(np.argsort(owner, kind="stable")))
