"""Gaussian processes that know rules and relations, on PyMC."""

from importlib.metadata import version

from mlxgp_pymc import datasets, scores
from mlxgp_pymc.gp.graph_kernel import GraphKernel
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.logic import Beliefs, KnowledgeBase, RuleError
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.model import MLxGP
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.mrgp import MRGP, Label, MRGPResult, Relation
from mlxgp_pymc.results.comparison.comparison import Comparison, compare
from mlxgp_pymc.results.validation.cross_validation import CrossValidation, cross_validate
from mlxgp_pymc.storage.loading import load

__version__ = version("mlxgp_pymc")
__all__ = [
    "MRGP",
    "Beliefs",
    "Comparison",
    "CrossValidation",
    "Expert",
    "GraphKernel",
    "Kernel",
    "KnowledgeBase",
    "Label",
    "MLxGP",
    "MLxGPResult",
    "MRGPResult",
    "Relation",
    "RuleError",
    "compare",
    "cross_validate",
    "datasets",
    "load",
    "scores",
]
