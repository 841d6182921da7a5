"""scikit-learn sends an estimator that holds a lock to loky's workers, and gets it back fitted."""

import threading

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import cross_val_score, cross_validate


class Mean(BaseEstimator):
    def __init__(self):
        self.guard = threading.Lock()

    def fit(self, rows, targets):
        with self.guard:
            self.mean_ = targets.mean()
        return self

    def score(self, rows, targets):
        return self.mean_


if __name__ == "__main__":
    rows, targets = np.zeros((4, 100_000)), np.arange(4)  # so large that joblib maps it
    print(cross_val_score(Mean(), rows, targets, cv=2, n_jobs=2).tolist())
    fitted = cross_validate(Mean(), rows, targets, cv=2, n_jobs=2, return_estimator=True)["estimator"]
    print([float(each.mean_) for each in fitted])
