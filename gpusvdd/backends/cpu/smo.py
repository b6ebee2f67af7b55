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
)

BINS = 256


@helper
def _take_nearest(rows: Any, bins: Any, count: int, quota: int, histogram: Any, out: Any) -> int:
    """Write the `quota` rows of lowest bin to `out`, and return how many there were."""
    for k in range(BINS):
        histogram[k] = 0
    for k in range(count):
        histogram[bins[k]] += 1
    edge, spare = 0, quota
    while edge < BINS and histogram[edge] <= spare:
        spare -= histogram[edge]
        edge += 1
    taken = 0
    for k in range(count):
        if bins[k] < edge or (bins[k] == edge and spare > 0):
            spare -= bins[k] == edge
            out[taken] = rows[k]
            taken += 1
    return taken


@loop
def select(tickets: Any, live: Any, state: Any, summary: Any, work: Any) -> None:
    starts, betas, gradients, lowers, uppers, linears, sets, sizes, steps = state
    width = sets.shape[1]
    for slot in claimed(at(tickets, 0)):
        problem = live[slot]
        start, n = starts[problem], starts[problem + 1] - starts[problem]
        beta, gradient, linear = at(betas, start), at(gradients, start), at(linears, start)
        lower, upper, members = at(lowers, start), at(uppers, start), at(sets, problem * width)
        highest, lowest, energy = -np.inf, np.inf, 0.0
        for i in range(n):
            highest = max(highest, gradient[i] if beta[i] > lower[i] else -np.inf)
            lowest = min(lowest, gradient[i] if beta[i] < upper[i] else np.inf)
            energy += beta[i] * (gradient[i] - linear[i])
        line = at(summary, 4 * slot)
        line[0], line[1], line[2], line[3] = highest, lowest, energy, steps[problem]
        if not 0 < highest - lowest < np.inf:
            continue

        kept, histogram = at(work, 0), at(work, 5 * n)
        rising, rising_bins, falling, falling_bins = at(work, n), at(work, 2 * n), at(work, 3 * n), at(work, 4 * n)
        for i in range(n):
            kept[i] = 0
        size = 0
        for k in range(sizes[problem]):
            i = members[sizes[problem] - 1 - k] - start
            if size < width // 2 and lower[i] < beta[i] < upper[i]:
                kept[i], histogram[size] = 1, start + i
                size += 1
        for k in range(size):
            members[k] = histogram[size - 1 - k]

        # A row's bin is its distance from its own end, up to twice the gap. Bin 0 is the end itself.
        unit, risers, fallers = (BINS - 2) / (2 * (highest - lowest)), 0, 0
        for i in range(n):
            up = (gradient[i] - lowest) * unit if beta[i] < upper[i] else np.inf
            down = (highest - gradient[i]) * unit if beta[i] > lower[i] else np.inf
            distance = min(min(up, down), BINS)
            wanted, place = (distance < BINS - 2) & (kept[i] == 0), np.int32(distance) + (distance > 0)
            rising[risers], rising_bins[risers] = start + i, place
            falling[fallers], falling_bins[fallers] = start + i, place
            risers += wanted & (up <= down)
            fallers += wanted & (up > down)
        room = width - size
        size += _take_nearest(rising, rising_bins, risers, max(room // 2, room - fallers), histogram, at(members, size))
        size += _take_nearest(falling, falling_bins, fallers, width - size, histogram, at(members, size))
        sizes[problem] = size


@inline
def _first_where_largest(values: Any, places: Any) -> int:
    return np.int64(smallest(if_less(values, largest(values), np.inf, places)))  # type: ignore[return-value]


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
