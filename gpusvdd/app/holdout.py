"""`fit --false-alarm-rate`: fit on some rows, set the threshold on others, and measure it on the latest."""

import math
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa

from gpusvdd.app.tally import Tally
from gpusvdd.app.terminal import counted, say
from gpusvdd.io import cells
from gpusvdd.io.moments import robust_moments
from gpusvdd.io.pieces import Pieces, joined
from gpusvdd.io.preparation import Preparation
from gpusvdd.io.table_model import TableModel

_SPLIT_IN_TIME = (0.6, 0.8)  # fit, calibrate, measure
_SPLIT_AT_RANDOM = (0.7, 1.0)
_SAMPLE = 100_000  # rows that one process takes, to place the cuts and the threshold


def fit_and_calibrate(model: TableModel, tables: Pieces, encoded: Pieces, rate: float) -> TableModel:
    total = tables.reduce(len, add)
    split = _SPLIT_IN_TIME if model.time else _SPLIT_AT_RANDOM
    needed = math.ceil((1 / rate + 1) / (split[1] - split[0]))
    if total < needed:
        raise ValueError(f"--false-alarm-rate {rate:g} needs at least {needed:,} rows, and there are {total:,}.")
    keys, sample, order = _order(tables, model.time, total)
    first, second = np.quantile(sample, split)
    if not model.time:
        second = np.inf

    def between(low: float, high: float) -> Pieces:
        return encoded.map(partial(_between, low=low, high=high), keys.items)

    training = between(-np.inf, first)
    model.estimator.fit(training.map(model.preparation.transform).stack())
    step = max(1, int(total * (split[1] - split[0]) / max(_SAMPLE, 100 / rate)))
    held_out = between(first, second).reduce(partial(_every, step=step), joined)
    model = _calibrated(model, held_out, rate)
    say(f"Fitted on {split[0]:.0%} of the rows, {order}, and set the threshold on {held_out.shape[0]:,} others.")
    if model.time:
        latest = between(second, np.inf).reduce(partial(_tally, model), add)
        say(f"False alarms on the last {counted(latest.rows, 'row')}: {latest.share:.2%}, for {rate:.2%} asked.")
        if latest.far_above(rate):
            say("The data drifts, so expect more false alarms than asked. Fit a longer log, or --ignore what drifts.")
            say(*latest.causes(model))
        say(*latest.moves(model.preparation.numeric, *robust_moments(training)))
    return model


def _order(tables: Pieces, time: str | None, total: int) -> tuple[Pieces, np.ndarray, str]:
    """A sorting key for each row, a sample of the keys, and the order in words."""
    every = partial(_every, step=max(1, total // _SAMPLE))
    if time:
        keys = tables.map(partial(_times, column=time))
        sample = keys.reduce(every, joined)
        # With few distinct stamps, as when there are only dates, the cuts would fall far from their places.
        if np.isfinite(sample).all() and np.unique(sample, return_counts=True)[1].max() <= 0.05 * len(sample):
            return keys, sample, f"the earliest by {time!r}"
    keys = tables.map(_places if time else _lots, range(len(tables)))
    return keys, keys.reduce(every, joined), "the first in the input" if time else "drawn at random"


def _times(table: pa.Table, column: str) -> np.ndarray:
    instants = cells.instants(table[column])
    return np.full(len(table), np.nan) if instants is None else instants.astype(float)


def _places(table: pa.Table, piece: int) -> np.ndarray:
    return piece + np.linspace(0, 1, len(table), endpoint=False)


def _lots(table: pa.Table, piece: int) -> np.ndarray:
    return np.random.default_rng(piece).random(len(table))


def _between(rows: Any, keys: np.ndarray, low: float, high: float) -> Any:
    return rows[(keys > low) & (keys <= high)]


def _every(rows: Any, step: int) -> Any:
    """One row in `step`, at random: a fixed stride could fall in step with a cycle in the data."""
    return rows[np.sort(np.random.default_rng(0).permutation(rows.shape[0])[::step])]


def _calibrated(model: TableModel, held_out: Any, rate: float) -> TableModel:
    preparation, count = model.preparation, held_out.shape[0]
    model = replace(model, false_alarm_rate=rate)
    if isinstance(preparation, Preparation) and preparation.components is not None:
        # Large residuals are alarms too. They may use up to half of the rate, and the estimator gets the rest.
        residuals = preparation.residual(held_out)
        limit = max(preparation.residual_limit, float(np.quantile(residuals, 1 - rate / 2, method="higher")))
        model = replace(model, preparation=replace(preparation, residual_limit=limit))
        rate -= np.count_nonzero(residuals > limit) / count
    model.estimator.calibrate(preparation.transform(held_out), false_alarm_rate=rate)
    return model


def _tally(model: TableModel, encoded: Any) -> Tally:
    return Tally.of(model, encoded, model.judge(encoded)["score"] < 0)
