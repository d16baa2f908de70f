"""The full-Bayesian path of MLxGP: the PyMC graph, its step method and the sampled result."""

from mlxgp_pymc.mlxgp.mcmc.predictive import sample_prior_predictive
from mlxgp_pymc.mlxgp.mcmc.result import SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.run import result_from, sample
from mlxgp_pymc.mlxgp.mcmc.step import MLxGPStep
from mlxgp_pymc.mlxgp.pymc_model import build

__all__ = ["MLxGPStep", "SampledMLxGP", "build", "result_from", "sample", "sample_prior_predictive"]
