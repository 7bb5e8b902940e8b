"""An estimator that scores a candidate like its nearest measured neighbour.

cinnpy train --model Nearest --plugin my_model.py -o model.skops
"""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances_argmin

import cinnpy


@cinnpy.register_estimator
class Nearest(BaseEstimator):
    def fit(self, X, y):
        self.points_, self.labels_ = np.arcsinh(np.asarray(X)), np.asarray(y)
        return self

    def predict(self, X):
        return self.labels_[pairwise_distances_argmin(np.arcsinh(np.asarray(X)), self.points_)]
