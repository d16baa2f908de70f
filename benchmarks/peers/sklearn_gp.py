"""The time that scikit-learn takes to fit one GP, hyperparameters included."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks.harness import timed


def run(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    kernel = ConstantKernel() * Matern(10.0, nu=2.5) + WhiteKernel(0.1)
    regressor = GaussianProcessRegressor(kernel, normalize_y=True)
    return {"seconds": timed(lambda: regressor.fit(x[:, None], y)).seconds}
