"""A kernel expansion `f(x) = sum_j coef_j K(x, z_j)`: what a solved problem scores with."""

import math
from dataclasses import replace

import numpy as np

from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import POWER, Array, Points, Space
from gpusvdd.partitions.piece import as_dense, take_rows

UNDERFLOW = 2.0**-50  # Below this, a Gaussian sum may lack terms that the tiles flushed to zero.
SCREEN_SIZES = (64, 256, 1024, 4096)
PROBE = 256  # Rows on which to try a screen before all of them meet it.
WORTH_A_SCREEN = 3e6  # Kernel values that take as long as building one.


class Expansion:
    def __init__(self, backend: Backend, space: Space, Z: Array, coef: Array) -> None:
        self.backend, self.space, self.Z, self.coef = backend, space, Z, coef
        self.z = backend.prepare(Z, space)
        if space.function == POWER and space.degree == 1 and not space.wide and len(coef) > 2:
            # A linear expansion is a single row, and a zero row to make up its total. All terms are equal.
            xp, direction = backend.xp, (self.z.values * coef[:, None]).sum(axis=0)
            self.z = replace(self.z[:2], values=xp.stack([direction, 0 * direction]))
            self.coef = xp.stack([xp.ones(()), coef.sum() - 1])

    def __call__(self, x: Points, only: Array | None = None) -> Array:
        count = len(x) if only is None else len(only)
        return (
            self.backend.kernel_sum(x, self.z, self.coef, only)
            if count and len(self.z)
            else self.backend.xp.zeros(count)
        )

    def log(self, x: Points, sums: Array) -> Array:
        """The logarithm of a Gaussian expansion's `sums`, finite and ordered however far the rows are."""
        xp = self.backend.xp
        logs, far = xp.log(xp.maximum(sums, UNDERFLOW)), xp.flatnonzero(sums < UNDERFLOW)
        if len(far):
            x = x[far]
            _, peak = self.backend.nearest(x, self.z)
            lifted = self(replace(x, terms=-peak))
            logs[far] = xp.log(lifted) + (peak.astype(np.float64) + x.terms) * math.log(2)
        return logs

    def exact_below(self, level: float, X: Array, x: Points, only: Array | None = None) -> Array:
        """`f` of the rows `X` (or of the rows `only`), prepared as `x`. A result above `level` may be a lower bound."""
        xp, terms = self.backend.xp, len(self.z)
        # `rows` are those still unsettled, and `places` are their places in `values`; None is all.
        values: Array = None
        places: Array = None
        rows = only
        can_screen = self.space.gaussian and not self.space.wide and math.isfinite(level)
        for size in SCREEN_SIZES if can_screen else ():
            left = len(x) if rows is None else len(rows)
            if 3 * size > terms or left * (terms - size) < WORTH_A_SCREEN + 2 * terms * size:
                break
            spaced = xp.arange(0, left, 1 + left // max(4 * size, 2 * PROBE))
            nearby = spaced if rows is None else rows[spaced]
            screen = self._screen(size, as_dense(take_rows(X, nearby)), x[nearby])
            if float((screen(x, nearby[:: 1 + len(nearby) // PROBE]) > level).mean()) * terms <= 1.5 * size:
                continue
            bounds = screen(x, rows)
            unsettled = xp.flatnonzero(bounds <= level)
            if values is None:
                values, places = bounds, unsettled
            else:
                values[places], places = bounds, places[unsettled]
            rows = unsettled if rows is None else rows[unsettled]
        if values is None:
            return self(x, rows)
        values[places] = self(x, rows)
        return values

    def _screen(self, size: int, X: Array, x: Points) -> "Expansion":
        """A short expansion that is nowhere above this one, and close to it near the rows `X`.

        With weights `p` that sum to 1 over a cluster of terms, and `m = sum(p z)`, Jensen's inequality gives
        `sum(b K(x, z)) >= exp(sum(p (log(b / p) - gamma |z - m|^2))) K(x, m)` for positive `b`.
        It is an equality at the `x` for which `p` is proportional to `b K(x, z)`.
        """
        backend, xp, terms, Z = self.backend, self.backend.xp, len(self.z), as_dense(self.Z)
        seeds = xp.arange(size) * terms // size
        centres = self.z[seeds]
        cluster, near = backend.nearest(self.z, centres)[0], backend.nearest(x, centres)[0]
        totals = backend.group_sums(X, xp.ones(len(x)), near, size) + Z[seeds]
        focus = totals / (xp.bincount(near, minlength=size) + 1.0)[:, None]
        factor = backend.asarray(math.sqrt(self.space.gamma) / self.space.deviation)

        def exponents(differences: Array) -> Array:
            scaled = differences * factor
            return xp.einsum("ij,ij->i", scaled, scaled)

        offsets = Z - focus.take(cluster, axis=0)
        from_focus = exponents(offsets)
        p = self.coef * xp.exp(-xp.minimum(from_focus, 500.0))
        p = xp.maximum(p / xp.bincount(cluster, p, size)[cluster], 1e-300)
        shifts = backend.group_sums(offsets, p, cluster, size)
        # The spread about `m` is that about the focus, less the shift between them. It cancels, so it is rounded up.
        logs = xp.bincount(cluster, p * (xp.log(self.coef / p) - from_focus * (1 + 1e-10)), size)
        logs += xp.minimum(exponents(shifts), 1e300)
        used = xp.flatnonzero(xp.bincount(cluster, minlength=size))
        return Expansion(backend, self.space, (focus + shifts)[used], xp.exp(logs[used]))
