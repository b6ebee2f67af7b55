"""Generated data for examples and tests."""

import numpy as np
from numpy.typing import NDArray


def banana(n: int = 1000, random_state: int | None = 0) -> NDArray[np.float64]:
    """`n` rows of two columns along an arc that thins towards its tips: a shape that no ellipse fits.

    >>> banana(500).shape
    (500, 2)
    """
    rng = np.random.default_rng(random_state)
    along = 2 * rng.beta(1.5, 1.5, n) - 1
    angle = 1.45 * along - 1.25
    radius = 5 + rng.normal(0, 0.55 - 0.3 * along**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
