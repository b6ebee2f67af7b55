"""What the pictures share."""

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from numpy.typing import NDArray

INSIDE, OUTSIDE, INK = "#4c93c9", "#d1432a", "#1c2126"


def axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def literal(text: object) -> str:
    """Matplotlib reads what stands between dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def verdicts(ax: Axes, x: NDArray, y: NDArray, outside: NDArray[np.bool_]) -> None:
    """Draw rows in the colour of their verdict, outliers on top."""
    for label, rows, colour in (("inside", ~outside, INSIDE), ("outside", outside, OUTSIDE)):
        ax.plot(x[rows], y[rows], ".", color=colour, markersize=4, markeredgewidth=0, label=label, rasterized=True)
