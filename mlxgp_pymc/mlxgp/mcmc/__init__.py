"""The full-Bayesian path of MLxGP: the PyMC graph, its step method and the sampled result."""

from mlxgp_pymc.mlxgp.mcmc.graph import build
from mlxgp_pymc.mlxgp.mcmc.result import SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.run import result_from, sample
from mlxgp_pymc.mlxgp.mcmc.simulation import sample_prior_predictive
from mlxgp_pymc.mlxgp.mcmc.step import MLxGPStep

__all__ = ["MLxGPStep", "SampledMLxGP", "build", "result_from", "sample", "sample_prior_predictive"]
