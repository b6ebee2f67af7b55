"""One file an estimator: each validates, poses a problem and names the results."""
