"""Choose the structure on which a network is solved."""

from functools import partial

import numpy as np

from mlxgp_pymc.logic.inference.chain_engine import ChainEngine, is_chain
from mlxgp_pymc.logic.inference.decision_diagram import compile_diagram
from mlxgp_pymc.logic.inference.diagram_engine import DiagramEngine
from mlxgp_pymc.logic.inference.elimination import HUB_DEGREE
from mlxgp_pymc.logic.inference.engine import Engine, EngineSettings
from mlxgp_pymc.logic.inference.junction_tree import build_tree, is_small, summing_cliques
from mlxgp_pymc.logic.inference.loopy_engine import LoopyEngine
from mlxgp_pymc.logic.inference.redundant_factors import without_redundant
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.resources import require_memory

METHODS = ("auto", "exact", "approximate", "propagation")
# Table entries that exact inference may use: a base, and more for each variable, up to a ceiling.
BUDGET_FOR_ONE_USE = 2**25
BUDGET_FOR_REUSE = 2**19
BUDGET_PER_VARIABLE = 2**11
LARGEST_BUDGET = 2**26
# Approximations are at their worst on hard or strong rules, so exactness is then worth more.
STRONG_WEIGHT, STRONG_RULES_ALLOWANCE = 5.0, 4
# An entry of a decision diagram costs about as much to find as this many of a junction tree.
DIAGRAM_COST = 4
BYTES_PER_ENTRY = 32
BYTES_PER_GROUND_ATOM = 300  # the peak, while the tree and its messages are laid out
_REMEDY = "Use fewer constants or rules."


def engine_for(
    network: Network, method: str = "auto", *, reused: bool = False, budget: int | None = None
) -> Engine:
    """Build the structure on which a network is solved.

    Parameters
    ----------
    method
        "auto" is exact wherever that is affordable, and "exact" refuses a network where it is not.
        Two methods take belief propagation on trust: "propagation" for what a junction tree cannot
        afford, and "approximate" for all but the variables with at most two neighbours.
    reused
        Whether it will be solved hundreds of times, as in EM, so that less is affordable.
    budget
        The table entries that are affordable, as in `Engine.budget`.
    """
    if method not in METHODS:
        raise ValueError(f"method must be 'auto', 'exact' or 'approximate', not {method!r}.")
    require_room_for(sum(block.variables.size for block in network.factors))
    budget = budget or (LARGEST_BUDGET if method == "exact" else _budget(network, reused))
    checks = method in ("auto", "exact")
    rebuild = partial(engine_for, method="auto" if checks else "propagation", reused=True)
    settings = EngineSettings("auto" if checks else method, budget, rebuild, ())
    cardinalities = np.array(network.cardinalities, dtype=np.int64)
    if is_chain(network) and (cardinalities**2).sum() <= budget:
        return ChainEngine(network, settings)
    most_neighbours = 2 if method == "approximate" else HUB_DEGREE
    factors = Scopes.of_blocks(network.factors)
    cliques = summing_cliques(cardinalities, factors.with_pairs(network), budget, most_neighbours)
    if len(cliques.firsts) < len(cardinalities) and method != "approximate":
        factors, implying_rules = without_redundant(network, factors)
        if implying_rules:
            cliques = summing_cliques(cardinalities, factors.with_pairs(network), budget)
            settings = settings._replace(hard_rules=implying_rules)

    loopy, size = len(cardinalities) - len(cliques.firsts), int(cliques.sizes(cardinalities).sum())
    hard_rules = {block.rule for block in network.hard_blocks}
    if checks and hard_rules and not is_small(cliques, len(cardinalities)):
        room = budget if loopy else size // DIAGRAM_COST
        if diagram := compile_diagram(network, factors.with_pairs(network), room):
            require_memory(BYTES_PER_ENTRY * len(diagram.kinds), "Inference", _REMEDY)
            return DiagramEngine(network, diagram, settings._replace(hard_rules=hard_rules))
    if loopy and method == "exact":
        raise ValueError(
            f"The rules link {loopy:,} atoms too densely for exact inference: the "
            f"junction tree would exceed {budget:,} entries. Use method='auto' to approximate."
        )
    require_memory(BYTES_PER_ENTRY * size, "Inference", _REMEDY)
    tree = build_tree(cardinalities, factors.with_pairs(network), cliques)
    require_memory(BYTES_PER_ENTRY * tree.layout.size, "Inference", _REMEDY)
    return (LoopyEngine if loopy else TreeEngine)(network, tree, settings, factors)


def require_room_for(atoms: float) -> None:
    """Refuse inference if groundings with this many unknown atoms in all would not fit."""
    require_memory(BYTES_PER_GROUND_ATOM * atoms, "Inference", _REMEDY)


def _budget(network: Network, reused: bool) -> int:
    budget = BUDGET_FOR_REUSE if reused else BUDGET_FOR_ONE_USE
    budget += BUDGET_PER_VARIABLE * len(network.cardinalities)
    if any(abs(network.weights[block.rule]) >= STRONG_WEIGHT for block in network.factors):
        budget *= STRONG_RULES_ALLOWANCE
    return min(budget, LARGEST_BUDGET)
