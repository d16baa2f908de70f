"""Grounding: a program and its evidence in, a `Network` out."""

from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, groups, position_in
from mlxgp_pymc.logic.grounding.circuits import KNOWN, Circuit, GroundLiteral, bounds
from mlxgp_pymc.logic.grounding.evidence import UNKNOWN
from mlxgp_pymc.logic.grounding.explanations import describe_atoms
from mlxgp_pymc.logic.grounding.ground_network import Grounding, Numbering
from mlxgp_pymc.logic.grounding.grounder import ground, unary_terms
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import Compiler, Plan
from mlxgp_pymc.logic.grounding.templates import Template, read_templates
from mlxgp_pymc.logic.grounding.truth_tables import tabulate
from mlxgp_pymc.logic.grounding.tseitin import TseitinEncoder
from mlxgp_pymc.logic.grounding.types.bare_names import settle_bare_names
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate, column_names
from mlxgp_pymc.logic.grounding.types.scales import Labels
from mlxgp_pymc.logic.grounding.types.schema import Schema, infer_schema, unknown_predicate
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.language.databases import Database

__all__ = [
    "CASE",
    "KNOWN",
    "SERIES",
    "UNKNOWN",
    "Bindings",
    "Circuit",
    "Compiler",
    "Context",
    "Database",
    "GroundLiteral",
    "Grounding",
    "JoinPlanner",
    "Labels",
    "Numbering",
    "Plan",
    "Predicate",
    "Schema",
    "Template",
    "TseitinEncoder",
    "TypeDomain",
    "Universe",
    "bounds",
    "column_names",
    "describe_atoms",
    "ground",
    "groups",
    "infer_schema",
    "position_in",
    "read_templates",
    "settle_bare_names",
    "tabulate",
    "unary_terms",
    "unknown_predicate",
]
