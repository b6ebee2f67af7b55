"""Samples of all rows, drawn piece by piece."""

import math

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.partitions import Partitions
from gpusvdd.partitions.piece import PARTITION_SHIFT, Piece, join


def piece_rng(piece: Piece, seed: int) -> np.random.Generator:
    """A generator of this piece's own, the same wherever and however often its task runs."""
    return np.random.default_rng([seed, int(piece.ids[0]) >> PARTITION_SHIFT if len(piece) else 0])


def to_host(piece: Piece) -> Piece:
    return Piece(CPU, *(piece.backend.to_host(array) for array in (piece.X, piece.weight, piece.labels, piece.ids)))


def class_weights(parts: Partitions, classes: int = 1) -> np.ndarray:
    """The total weight of each class."""
    return np.sum(parts.gather(_class_weights, classes), axis=0)  # type: ignore[no-any-return]


def _class_weights(piece: Piece, classes: int) -> np.ndarray:
    if classes == 1 or not len(piece):
        return np.full(classes, float(piece.weight.sum()))
    return piece.backend.to_host(piece.backend.xp.bincount(piece.labels, piece.weight, classes))  # type: ignore[no-any-return]


def _share(piece: Piece, rows_per_weight: float, seed: int) -> Piece:
    piece = piece.with_weight_only()
    return to_host(piece.sample(math.ceil(float(piece.weight.sum()) * rows_per_weight - 1e-9), piece_rng(piece, seed)))


def sample_rows(parts: Partitions, count: int, rng: np.random.Generator) -> Piece:
    """About `count` weighted rows that stand for all, on the host."""
    return join(parts.gather(_share, count / class_weights(parts)[0], int(rng.integers(2**31))))
