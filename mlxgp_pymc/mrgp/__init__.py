"""Multi-relational Gaussian processes: predict the links and labels of entities."""

from mlxgp_pymc.mrgp.fitted import FittedMRGP
from mlxgp_pymc.mrgp.model import MRGP, restore
from mlxgp_pymc.mrgp.result import MRGPResult
from mlxgp_pymc.mrgp.sampled import SampledMRGP
from mlxgp_pymc.mrgp.schema import Label, Relation

__all__ = ["MRGP", "FittedMRGP", "Label", "MRGPResult", "Relation", "SampledMRGP", "restore"]
