"""How a measurement depends on the function. A new likelihood is a new file here."""

from mlxgp_pymc.gp.likelihoods.counts import Bernoulli, Discrete, Poisson
from mlxgp_pymc.gp.likelihoods.gaussian import Gaussian
from mlxgp_pymc.gp.likelihoods.likelihood import Likelihood
from mlxgp_pymc.gp.likelihoods.robust import Robust

LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Robust, Gaussian, Poisson, Bernoulli)
}

__all__ = ["LIKELIHOODS", "Bernoulli", "Discrete", "Gaussian", "Likelihood", "Poisson", "Robust"]
