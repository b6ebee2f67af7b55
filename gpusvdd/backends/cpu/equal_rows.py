"""Finding equal rows by hashing. The twin of `match_rows` in kernels/rows.cu."""

from typing import Any

import numpy as np

from gpusvdd.backends.cpu.jit import loop, require
from gpusvdd.backends.cpu.rows import frozen
from gpusvdd.backends.cpu.threads import claimed, spread
from gpusvdd.backends.cpu.vector import (
    at,
)


@loop
def _hash_rows(tickets: Any, words: Any, labels: Any, multipliers: Any, hashes: Any) -> None:
    width, factors = words.shape[1], at(multipliers, 0)
    for i in claimed(at(tickets, 0)):
        row, mixed = at(words, i * width), np.uint64(at(labels, i)[0]) * factors[width]
        for c in range(width):
            mixed += np.uint64(row[c]) * factors[c]
        at(hashes, i)[0] = (mixed ^ (mixed >> np.uint64(29))) * factors[width]


@loop
def _match_rows(words: Any, labels: Any, hashes: Any, slots: Any, shift: int, out: Any) -> None:
    width, table, codes, mask = words.shape[1], at(slots, 0), at(hashes, 0), len(slots) - 1
    for i in range(len(hashes)):
        slot, row = np.int64(codes[i] >> np.uint64(shift)), at(words, i * width)
        while table[slot] >= 0:
            if codes[table[slot]] == codes[i]:
                other, same = at(words, table[slot] * width), at(labels, table[slot])[0] == at(labels, i)[0]
                for c in range(width):
                    same &= row[c] == other[c]
                if same:
                    break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = i
        at(out, i)[0] = table[slot]


_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=1021, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def first_equal(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    require(len(labels) == len(X))
    words, labels, n = frozen(X.view(np.uint32)), frozen(labels), len(X)
    hashes, multipliers = np.empty(n, np.uint64), np.resize(_MULTIPLIERS, words.shape[1] + 1)
    spread(lambda tickets: _hash_rows(tickets, words, labels, multipliers, hashes), n, words.size * 0.2 + 3 * n)
    bits = (3 * n).bit_length()
    out = np.empty(n, np.int64)
    _match_rows(words, labels, hashes, np.full(1 << bits, -1, np.int32), 64 - bits, out)
    return out
