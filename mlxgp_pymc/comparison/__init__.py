"""The fast path against MCMC, for both models."""

from mlxgp_pymc.comparison.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
