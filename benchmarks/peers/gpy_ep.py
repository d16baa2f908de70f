"""GPy's parallel EP for probit classification on a given covariance."""

import GPy
import numpy as np

from benchmarks.harness import timed


def run(covariance, y):
    """The posterior mean of each latent, and the log evidence."""
    positions = np.arange(len(y))[:, None]

    def infer():
        method = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        kernel = GPy.kern.Precomputed(1, covariance)
        return method.inference(kernel, positions, GPy.likelihoods.Bernoulli(), y[:, None])

    measured = timed(infer, repeats=3)
    posterior, log_evidence, _ = measured.value
    return {
        "mean": (covariance @ posterior.woodbury_vector).ravel(),
        "log_evidence": float(log_evidence),
        "seconds": measured.seconds,
    }
