"""Grounding: a program and its evidence in, a `Network` out."""

from mlxgp_pymc.logic.domains import Domain
from mlxgp_pymc.logic.evidence import Database
from mlxgp_pymc.logic.grounding.casing import settle_bare_names
from mlxgp_pymc.logic.grounding.circuits import KNOWN, Circuit, bounds
from mlxgp_pymc.logic.grounding.circuits import Literal as GroundLiteral
from mlxgp_pymc.logic.grounding.context import Context
from mlxgp_pymc.logic.grounding.explanations import describe_atoms
from mlxgp_pymc.logic.grounding.ground import ground, unary_terms
from mlxgp_pymc.logic.grounding.grounding import Grounding, Numbering
from mlxgp_pymc.logic.grounding.plans import Compiler, Plan
from mlxgp_pymc.logic.grounding.predicates import Predicate, column_names
from mlxgp_pymc.logic.grounding.relations import UNKNOWN
from mlxgp_pymc.logic.grounding.schema import Schema, infer_schema, unknown_predicate
from mlxgp_pymc.logic.grounding.search import Search as JoinPlanner
from mlxgp_pymc.logic.grounding.tabulation import tabulate
from mlxgp_pymc.logic.grounding.templates import Template, read_templates
from mlxgp_pymc.logic.grounding.tuples import CASE, SERIES, Bindings, groups, position_in
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.grounding.wiring import Wiring as TseitinEncoder
from mlxgp_pymc.logic.scales import Labels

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
    "Domain",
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
