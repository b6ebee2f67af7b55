"""Choosing working sets, and second-order SMO on them. The twin of kernels/smo.cu."""

from typing import Any

import numpy as np

from gpusvdd.backends.cpu.jit import helper, inline, loop
from gpusvdd.backends.cpu.threads import claimed
from gpusvdd.backends.cpu.vector import (
    at,
    filled,
    fma,
    if_less,
    lane_numbers,
    lanes_of,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    total,
)

BINS = 256
UNWANTED = 2 * BINS  # Other codes are side * BINS + bin.


@helper
def _extremes(vectors: Any, n: int, out: Any) -> None:
    """The highest gradient that can fall, the lowest that can rise, and `b'Kb`."""
    beta, gradient, lower, upper, linear = vectors
    energies, whole = filled(load(beta, 0), 0.0), n - n % lanes_of(beta)
    highs, lows = energies - np.inf, energies + np.inf
    for i in range(0, whole, lanes_of(beta)):
        b, g = load(beta, i), load(gradient, i)
        highs = if_less(load(lower, i), b, maximum(g, highs), highs)
        lows = if_less(b, load(upper, i), minimum(g, lows), lows)
        energies = fma(b, g - load(linear, i), energies)
    out[0], out[1], out[2] = largest(highs), smallest(lows), total(energies)
    for i in range(whole, n):
        out[0] = gradient[i] if beta[i] > lower[i] and gradient[i] > out[0] else out[0]
        out[1] = gradient[i] if beta[i] < upper[i] and gradient[i] < out[1] else out[1]
        out[2] += beta[i] * (gradient[i] - linear[i])


@inline
def _edge(histogram: Any, quota: int) -> tuple[int, int]:
    """The first bin that does not fit in `quota` whole, and how many of its rows do."""
    edge = 0
    while edge < BINS and histogram[edge] <= quota:
        quota -= histogram[edge]
        edge += 1
    return edge, quota


@loop
def select(tickets: Any, live: Any, state: Any, summary: Any, work: Any) -> None:
    starts, betas, gradients, lowers, uppers, linears, sets, sizes, steps = state
    width, histogram, codes = sets.shape[1], at(work, 0), at(work, UNWANTED + 1)
    for slot in claimed(at(tickets, 0)):
        problem = live[slot]
        start, n, line = starts[problem], starts[problem + 1] - starts[problem], at(summary, 4 * slot)
        beta, gradient, lower, upper = at(betas, start), at(gradients, start), at(lowers, start), at(uppers, start)
        _extremes((beta, gradient, lower, upper, at(linears, start)), n, line)
        highest, lowest, line[3] = line[0], line[1], steps[problem]
        if not 0 < highest - lowest < np.inf:
            continue

        # A row's bin is its distance from its own end, up to twice the gap. Bin 0 is the end itself.
        unit = (BINS - 2) / (2 * (highest - lowest))
        for i in range(n):
            up, down = (gradient[i] - lowest) * unit, (highest - gradient[i]) * unit
            up, down = up if beta[i] < upper[i] else np.inf, down if beta[i] > lower[i] else np.inf
            code = (down + BINS if down > 0 else BINS - 1.0) if up > down else (up if up > 0 else -1.0)
            codes[i] = np.int32(code + 1 if (up < BINS - 2) | (down < BINS - 2) else UNWANTED)

        members, free = at(sets, problem * width), 0
        for k in range(sizes[problem]):
            i, members[free] = members[k] - start, members[k]
            free += (lower[i] < beta[i]) & (beta[i] < upper[i])
        size = min(free, width // 2)
        for k in range(size):
            members[k] = members[free - size + k]
            codes[members[k] - start] = UNWANTED

        for k in range(UNWANTED + 1):
            histogram[k] = 0
        for i in range(n):
            histogram[codes[i]] += 1
        risers, room = 0, width - size
        for k in range(BINS):
            risers += histogram[k]
        rising = min(risers, max(room // 2, room - (n - risers - histogram[UNWANTED])))
        # From here on, the histogram says how many more rows each code may bring.
        for side, quota in ((0, rising), (BINS, room - rising)):
            edge, spare = _edge(at(histogram, side), quota)
            for k in range(edge, BINS):
                histogram[side + k] = spare if k == edge else 0
        histogram[UNWANTED] = 0
        for i in range(n):
            if histogram[codes[i]]:
                histogram[codes[i]] -= 1
                members[size] = start + i
                size += 1
        sizes[problem] = size


@inline
def _first_where_largest(values: Any, places: Any) -> Any:
    return np.int64(smallest(if_less(values, largest(values), np.inf, places)))


@helper
def _descend(gram: Any, stride: int, size: int, box: Any, work: Any, target: float, max_steps: int) -> int:
    """SMO on one working set. Pairs are chosen in the Gram matrix's precision; coefficients stay float64."""
    beta, lower, upper = box
    # The two penalty lines hold 0 where a coefficient can move that way, and infinity where it cannot.
    gradient, diagonal, no_rise, no_fall = work, at(work, stride), at(work, 2 * stride), at(work, 3 * stride)
    lanes, zero = lanes_of(gram), filled(load(work, 0), 0.0)
    floor = 1e-7 if lanes > lanes_of(beta) else 1e-15
    floor = max(floor * largest(load(diagonal, 0)), 1e-300)
    row_i, row_j, step = gram, gram, 0.0
    for steps in range(max_steps + 1):
        lowest, highest, places, here = zero + np.inf, zero - np.inf, zero, lane_numbers(zero)
        for k in range(0, size, lanes):
            g = fma(load(row_i, k) - load(row_j, k), step, load(gradient, k))
            store(gradient, k, g)
            rising = g + load(no_rise, k)
            places, lowest = if_less(rising, lowest, here, places), minimum(rising, lowest)
            highest, here = maximum(g - load(no_fall, k), highest), here + lanes
        least = smallest(lowest)
        if not largest(highest) - least > target or steps == max_steps:
            return steps
        i = _first_where_largest(zero - lowest, places)
        row_i = at(gram, i * stride)

        # The partner is the one whose unclipped step lowers the objective most.
        best, places, here, scale = zero, zero, lane_numbers(zero), 1 / (largest(highest) - least)
        for k in range(0, size, lanes):
            slope = maximum(load(gradient, k) - load(no_fall, k) - least, 0.0) * scale
            gain = slope * slope / maximum(fma(load(row_i, k), -2.0, load(diagonal, k) + diagonal[i]), floor)
            places, best, here = if_less(best, gain, here, places), maximum(gain, best), here + lanes
        j = _first_where_largest(best, places)
        row_j = at(gram, j * stride)

        curvature = max(np.float64(diagonal[i]) + diagonal[j] - 2.0 * row_i[j], floor)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        step = min((np.float64(gradient[j]) - least) / curvature, min(room_i, room_j))
        beta[i] = upper[i] if step >= room_i else beta[i] + step
        beta[j] = lower[j] if step >= room_j else beta[j] - step
        no_rise[i], no_fall[i] = 0.0 if beta[i] < upper[i] else np.inf, 0.0 if beta[i] > lower[i] else np.inf
        no_rise[j], no_fall[j] = 0.0 if beta[j] < upper[j] else np.inf, 0.0 if beta[j] > lower[j] else np.inf
    return max_steps


@loop
def smo(tickets: Any, live: Any, state: Any, grams: Any, limits: Any, moves: Any, work: Any, box: Any) -> None:
    _, betas, gradients, lowers, uppers, _, sets, sizes, steps = state
    targets, max_steps = limits
    moved, changes, counts = moves
    width = sets.shape[1]
    beta, lower, upper, lines = at(box, 0), at(box, width), at(box, 2 * width), at(work, 0)
    for slot in claimed(at(tickets, 0)):
        problem = live[slot]
        members, size, gram = at(sets, problem * width), sizes[problem], at(grams, slot * width * width)
        # Only differences of gradients matter, and near zero float32 holds them best.
        level = at(gradients, members[size // 2])[0]
        for k in range(width):
            lines[k], lines[width + k], lines[2 * width + k], lines[3 * width + k] = 0, 0, np.inf, np.inf
        for k in range(size):
            row = members[k]
            beta[k], lower[k], upper[k] = at(betas, row)[0], at(lowers, row)[0], at(uppers, row)[0]
            lines[k], lines[width + k] = at(gradients, row)[0] - level, gram[k * width + k]
            lines[2 * width + k] = 0.0 if beta[k] < upper[k] else np.inf
            lines[3 * width + k] = 0.0 if beta[k] > lower[k] else np.inf
        steps[problem] += _descend(gram, width, size, (beta, lower, upper), lines, targets[slot], max_steps)
        count = 0
        for k in range(size):
            old = at(betas, members[k])
            if beta[k] != old[0]:
                at(moved, slot * width)[count], at(changes, slot * width)[count] = members[k], beta[k] - old[0]
                old[0] = beta[k]
                count += 1
        counts[slot] = count
