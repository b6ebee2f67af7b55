"""Every detector beside scikit-learn's, and k-medians beside k-means."""

import warnings

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

import gpusvdd
from bench.data import at_most, mixture
from bench.test_reductions import peak_megabytes

DETECTORS = {
    "SVDD": gpusvdd.SVDD(),
    "OneClassSVM": gpusvdd.OneClassSVM(),
    "BaggedSVDD": gpusvdd.BaggedSVDD(),
    "EntropySVDD": gpusvdd.EntropySVDD(),
    "SubsampledLOF": gpusvdd.SubsampledLOF(),
    "LOF": LocalOutlierFactor(n_jobs=-1),
    "IsolationForest": IsolationForest(random_state=0, n_jobs=-1),
}


def training_scores(model, X):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Exact LOF warns of duplicates.
        model.fit(X)
    if hasattr(model, "outlier_index_"):
        return -model.outlier_index_
    return model.negative_outlier_factor_ if isinstance(model, LocalOutlierFactor) else model.score_samples(X)


def test_detectors(race, anomaly_set):
    """ROC AUC, and milliseconds to fit and score the training rows, at each detector's defaults."""
    X, y = at_most(100_000, *anomaly_set())
    cells = {}
    for name, model in DETECTORS.items():
        timer = race.ours if name == "SVDD" else race.peer
        seconds, scores = timer(lambda model=model: training_scores(model, X), budget=0.5)
        cells[name] = f"{roc_auc_score(y, -scores):.2f} ({1000 * seconds:.0f})"
    race.record(**cells)


@pytest.mark.parametrize("peer", ["sklearn", "faiss"])
def test_kmedians_beside_kmeans(race, rows, peer):
    count = max(2, rows(1_000_000) * 1500 // 10**6)
    X, truth = mixture(rows(1_000_000), 26, count, dtype=np.float32)

    def by_faiss():
        model = pytest.importorskip("faiss").Kmeans(26, count, niter=10, max_points_per_centroid=10**6)
        model.train(X)
        return model.assign(X)[1]

    by_peer = (
        by_faiss if peer == "faiss" else lambda: KMeans(count, init="random", n_init=1, max_iter=10).fit_predict(X)
    )
    peer_seconds, expected = race.peer(by_peer)
    seconds, labels = race.ours(lambda: gpusvdd.GridKMedians(count, max_iter=10).fit_predict(X))
    race.record(
        fit_s=seconds,
        gain=peer_seconds / seconds,
        rand=adjusted_rand_score(truth, labels),
        peer_rand=adjusted_rand_score(truth, expected),
    )


@pytest.mark.parametrize("n_cells", [4, 8, 16, 32, 64, 256])
@pytest.mark.parametrize("columns", [4, 26])
def test_cells(race, rows, columns, n_cells):
    X, truth = mixture(rows(1_000_000), columns, 20)
    seconds, model = race.ours(lambda: gpusvdd.GridKMedians(20, n_cells=n_cells).fit(X), budget=1)
    race.record(cells_kept=model.n_cells_kept_, fit_s=seconds, rand=adjusted_rand_score(truth, model.labels_))


@pytest.mark.parametrize(
    "model", [gpusvdd.SubsampledLOF(), gpusvdd.GridKMedians(100, max_iter=10)], ids=["lof", "kmedians"]
)
def test_ten_times_the_rows(race, rows, model):
    small, large = (mixture(rows(count), 16, 100)[0] for count in (200_000, 2_000_000))
    time_ratio = race.ours(lambda: model.fit(large))[0] / race.peer(lambda: model.fit(small))[0]
    race.record(
        time=time_ratio, memory=peak_megabytes(lambda: model.fit(large)) / peak_megabytes(lambda: model.fit(small))
    )
