"""The full-Bayesian path of MLxGP: the PyMC graph, its step method and the sampled result."""

from mlxgp_pymc.mlxgp.sampling.graph import build
from mlxgp_pymc.mlxgp.sampling.result import SampledMLxGP
from mlxgp_pymc.mlxgp.sampling.run import result_from, sample
from mlxgp_pymc.mlxgp.sampling.simulation import sample_prior_predictive
from mlxgp_pymc.mlxgp.sampling.step import MLxGPStep

__all__ = ["MLxGPStep", "SampledMLxGP", "build", "result_from", "sample", "sample_prior_predictive"]
