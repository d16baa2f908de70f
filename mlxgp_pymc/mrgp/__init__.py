"""Multi-relational Gaussian processes: predict the links and labels of entities.

Data goes one way: `observations`, `terms`, `problem`, then `ep` or `pymc_model`, then `results`.
"""

from mlxgp_pymc.mrgp.model import MRGP, restore
from mlxgp_pymc.mrgp.observations.schema import Label, Relation
from mlxgp_pymc.mrgp.results.base import MRGPResult
from mlxgp_pymc.mrgp.results.fitted import FittedMRGP
from mlxgp_pymc.mrgp.results.sampled import SampledMRGP

__all__ = ["MRGP", "FittedMRGP", "Label", "MRGPResult", "Relation", "SampledMRGP", "restore"]
