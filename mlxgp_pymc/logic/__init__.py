"""Markov logic: rules and evidence in, beliefs out. Only `pymc/` knows of PyMC."""

from mlxgp_pymc.logic.beliefs import Beliefs
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.knowledge_base import KnowledgeBase

__all__ = ["Beliefs", "KnowledgeBase", "RuleError"]
