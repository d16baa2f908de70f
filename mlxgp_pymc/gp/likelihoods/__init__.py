"""How a measurement depends on the function. A new likelihood is a new file here."""

from mlxgp_pymc.gp.likelihoods.gaussian import Gaussian
from mlxgp_pymc.gp.likelihoods.likelihood import Likelihood

__all__ = ["Gaussian", "Likelihood"]
