"""Grounding: a program and its evidence in, a `Network` out. Start reading at `grounder.py`."""

# ruff: noqa: F401

from mlxgp_pymc.logic.grounding.algebra import (
    CASE,
    SERIES,
    Bindings,
    Join,
    distinct_rows,
    position_in,
    row_keys,
)
from mlxgp_pymc.logic.grounding.circuits import KNOWN, Circuit, GroundLiteral, bounds
from mlxgp_pymc.logic.grounding.evidence import UNKNOWN
from mlxgp_pymc.logic.grounding.explanations import RuleContradiction, describe_atoms
from mlxgp_pymc.logic.grounding.ground_network import Grounding, Numbering
from mlxgp_pymc.logic.grounding.grounder import closed_by_default, ground, unary_terms
from mlxgp_pymc.logic.grounding.incremental.delta import insert_sites, is_local
from mlxgp_pymc.logic.grounding.incremental.insertions import CaseStates, Insertions
from mlxgp_pymc.logic.grounding.incremental.transitions import (
    is_homogeneous,
    matrix_powers,
    reads_values,
    split_step,
    transition,
)
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import UNORDERED, Compiler, Plan
from mlxgp_pymc.logic.grounding.templates import Template, read_templates
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock, tabulate
from mlxgp_pymc.logic.grounding.tseitin import TseitinEncoder
from mlxgp_pymc.logic.grounding.types.bare_names import settle_bare_names
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import (
    MOST_ADDED_SITES,
    Constants,
    SiteDomain,
    TypeDomain,
)
from mlxgp_pymc.logic.grounding.types.predicates import Predicate, column_names
from mlxgp_pymc.logic.grounding.types.scales import Labels, Scale, whole_ranks
from mlxgp_pymc.logic.grounding.types.schema import Schema, infer_schema, unknown_predicate
from mlxgp_pymc.logic.grounding.universe import NUMBER, VALUE, Universe
