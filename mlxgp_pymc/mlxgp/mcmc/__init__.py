"""The full-Bayesian path of MLxGP: a PyMC step method, and the result of sampling."""

from mlxgp_pymc.mlxgp.mcmc.predictive import sample_prior_predictive
from mlxgp_pymc.mlxgp.mcmc.result import SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.run import build, result_from, sample
from mlxgp_pymc.mlxgp.mcmc.step import MLxGPStep

__all__ = ["MLxGPStep", "SampledMLxGP", "build", "result_from", "sample", "sample_prior_predictive"]
