"""Plain float64 formulas that share no code with the library."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import xlogy


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def kernel(X, Z, name="rbf", gamma=1.0, degree=3, coef0=0.0):
    X, Z = dense(X), dense(Z)
    if name == "rbf":
        return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    if name == "linear":
        return X @ Z.T
    return (gamma * X @ Z.T + coef0) ** degree if name == "poly" else np.tanh(gamma * X @ Z.T + coef0)


def gap(gradient, beta, lower, upper):
    slack = 1e-9 * np.minimum(upper - lower, np.abs(beta).max())
    assert np.all((beta >= lower - slack) & (beta <= upper + slack))
    return gradient[beta > lower + slack].max(initial=-np.inf) - gradient[beta < upper - slack].min(initial=np.inf)


def coefficients(model, rows):
    beta = np.zeros(rows)
    beta[model.support_] = dense(model.dual_coef_)[0]
    return beta


def sphere_gap(model, X, weight=None):
    """The KKT gap of an SVDD that does not standardise, relative to its level or half its squared radius."""
    X = dense(X)
    beta, weight = coefficients(model, len(X)), np.ones(len(X)) if weight is None else weight
    assert abs(beta.sum() - 1) < 1e-8
    options = model.kernel, model.gamma_, model.degree, model.coef0
    sums = kernel(X, X[model.support_], *options) @ beta[model.support_]
    diagonal = np.array([kernel(row, row, *options).item() for row in X[:, None]]) if model.kernel != "rbf" else 1.0
    gradient = sums - diagonal / 2
    scale = beta @ sums / 2 - gradient[beta > 0].max()
    scale = min(scale, sums[beta > 0].max()) if model.kernel == "rbf" else scale
    return gap(gradient, beta, 0.0, weight / (model.nu * weight.sum())) / scale


def svc_gap(model, X, y, weight=1.0):
    """The KKT gap of a two-class model."""
    sign, beta = np.where(y == model.classes_[1], 1.0, -1.0), coefficients(model, len(y))
    assert abs(beta.sum()) < 1e-8 * model.C * len(y)
    options = model.kernel, model.gamma_, model.degree, model.coef0
    gradient = kernel(X, model.support_vectors_, *options) @ beta[model.support_] - sign
    return gap(gradient, beta, np.minimum(sign, 0) * model.C * weight, np.maximum(sign, 0) * model.C * weight)


def entropy(K):
    """The published definition, from a full kernel matrix."""
    distances = np.maximum(K.diagonal()[:, None] + K.diagonal() - 2 * K, 0)
    p = distances / distances.sum(axis=1, keepdims=True)
    return -xlogy(p, p).sum(axis=1)


def pegasos(K, y, beta, bias, lam, first_step, order):
    """Kernel Pegasos a row at a time, on the coefficients themselves."""
    beta = beta.copy()
    for t, row in enumerate(order, first_step):
        hit = y[row] * (K[row] @ beta + bias) < 1
        beta *= 1 - 1 / t
        beta[row] += hit * y[row] / (lam * t)
    return beta
