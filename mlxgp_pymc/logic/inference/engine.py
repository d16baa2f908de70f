"""An engine holds a network's structure, and solves it again and again with new numbers."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopyBeliefs, LoopySubgraph
from mlxgp_pymc.logic.inference.edits import marginals_after
from mlxgp_pymc.logic.inference.elimination import HUB_DEGREE
from mlxgp_pymc.logic.inference.gibbs import BlockedGibbs
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree, build_tree
from mlxgp_pymc.logic.inference.local_update import CalibratedTree
from mlxgp_pymc.logic.inference.propagating_moves import PropagatingMoves
from mlxgp_pymc.logic.inference.redundant_factors import without_redundant
from mlxgp_pymc.logic.inference.sat import (
    Contradiction,
    find_contradiction,
    impossible_states,
    world_like,
)
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from mlxgp_pymc.logic.inference.sum_product import Collected, collect, descend, distribute
from mlxgp_pymc.logic.network import Edits, Factors, Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import require_memory

# Table entries that exact inference may use: a base, and more for each variable, up to a ceiling.
BUDGET_FOR_ONE_USE = 2**25
BUDGET_FOR_REUSE = 2**19
BUDGET_PER_VARIABLE = 2**11
LARGEST_BUDGET = 2**26
# Belief propagation is at its worst on hard or strong rules, so exactness is then worth more.
STRONG_WEIGHT, STRONG_RULES_ALLOWANCE = 5.0, 4
BYTES_PER_ENTRY = 32
BYTES_PER_GROUND_ATOM = 300  # the peak, while the tree and its messages are laid out
_REMEDY = "Use fewer constants or rules."


def engine_for(
    network: Network, method: str = "auto", *, reused: bool = False, budget: int | None = None
) -> "Engine":
    """Build the structure on which a network is solved.

    Parameters
    ----------
    method
        "auto" is exact wherever that is affordable. "exact" refuses a network that is too wide.
        "approximate" sums out only the variables with at most two neighbours. "propagation"
        is a junction tree with belief propagation beyond it, as saved fits may record.
    reused
        Whether it will be solved hundreds of times, as in EM, so that less is affordable.
    budget
        The table entries that are affordable, as in `Engine.budget`.
    """
    if method not in ("auto", "exact", "approximate", "propagation"):
        raise ValueError(f"method must be 'auto', 'exact' or 'approximate', not {method!r}.")
    atoms = sum(block.variables.size for block in network.factors)
    require_memory(BYTES_PER_GROUND_ATOM * atoms, "Inference", _REMEDY)
    budget = budget or (LARGEST_BUDGET if method == "exact" else _budget(network, reused))

    def tree_of(factors: Scopes) -> JunctionTree:
        cardinalities = np.array(network.cardinalities, dtype=np.int64)
        if len(network.pairs):
            factors = Scopes.joined([factors, Scopes.of_pairs(network)])
        most_neighbours = 2 if method == "approximate" else HUB_DEGREE
        return build_tree(cardinalities, factors, budget, most_neighbours)

    factors = Scopes.of_blocks(network.factors)
    tree, implying_rules = tree_of(factors), list[int]()
    if len(tree.loopy) and method != "approximate":
        factors, implying_rules = without_redundant(network, factors)
        tree = tree_of(factors) if implying_rules else tree
    if method == "exact" and len(tree.loopy):
        raise ValueError(
            f"The rules link {len(tree.loopy):,} atoms too densely for exact inference: the "
            f"junction tree would exceed {budget:,} entries. Use method='auto' to approximate."
        )
    require_memory(BYTES_PER_ENTRY * tree.size, "Inference", _REMEDY)
    return Engine(network, factors, tree, implying_rules, budget)


def _budget(network: Network, reused: bool) -> int:
    budget = BUDGET_FOR_REUSE if reused else BUDGET_FOR_ONE_USE
    budget += BUDGET_PER_VARIABLE * len(network.cardinalities)
    if any(abs(network.weights[block.rule]) >= STRONG_WEIGHT for block in network.factors):
        budget *= STRONG_RULES_ALLOWANCE
    return min(budget, LARGEST_BUDGET)


class Engine:
    """A junction tree, with belief propagation or Gibbs sampling in its loopy subgraph.

    No answer depends on an earlier call: what is remembered only saves repeating work. Several
    threads may use one engine.

    Attributes
    ----------
    exact
        Whether the tree covers the whole network.
    method
        "junction tree" or "belief propagation".
    """

    def __init__(
        self,
        network: Network,
        factors: Scopes,
        tree: JunctionTree,
        implying_rules: list[int],
        budget: int,
    ) -> None:
        self.network, self.factors, self.tree, self.budget = network, factors, tree, budget
        self.pairs = tree.nest(Scopes.of_pairs(network), len(factors.firsts))
        self.exact = not len(tree.loopy)
        self.method = "junction tree" if self.exact else "belief propagation"
        self._implying_rules = implying_rules
        self._last_potentials: tuple[bytes, Floats] | None = None
        self._last_impossible: tuple[bytes, Bools] | None = None

    def solve(
        self,
        unary: Floats | None = None,
        weights: Floats | None = None,
        start: "Solution | None" = None,
        *,
        pairwise: Floats | None = None,
    ) -> "Solution":
        """Marginals and log Z, with `unary`, `weights` and `pairwise` in place of the network's.

        `start`, a solution of a similar problem, is where belief propagation begins.
        """
        network = self.network_with(unary, weights, pairwise)
        if any(network.weights[rule] < np.inf for rule in self._implying_rules):
            # The factors that were left out are implied only while these rules are hard.
            return engine_for(network, reused=True).solve()
        collected, log_z = self.collect(network)
        if self.exact:
            joints, marginals = distribute(self.tree, collected, 1.0)
            return Solution(self, network, marginals, log_z, collected, joints, None)
        propagated = self.loopy.propagate(
            collected,
            np.where(self._impossible(network), -np.inf, network.unary),
            start.propagated.messages if start and start.propagated else None,
        )
        log_z += float(propagated.log_z.sum())
        if log_z == -np.inf:
            raise find_contradiction(network)
        joints, marginals = self.loopy.distribute(collected, propagated)
        return Solution(self, network, marginals, log_z, collected, joints, propagated)

    def draw(
        self,
        rng: np.random.Generator,
        world: Ints,
        unary: Floats | None = None,
        weights: Floats | None = None,
    ) -> Ints:
        """One exact Markov chain move from a feasible `world`, which is left unchanged.

        In a narrow network it is an independent draw, and in a wide one a blocked Gibbs sweep.
        """
        network = self.network_with(unary, weights)
        collected, _ = self.collect(network)
        worlds = np.array(world, dtype=np.int64, ndmin=2)
        if not self.exact:
            states = worlds[0, self.tree.loopy]
            self.gibbs.sweep(rng, states, collected, network.unary)
            worlds[0, self.tree.loopy] = states
        return descend(self.tree, collected, worlds, rng.random((1, len(self.tree.order))))[0]

    def collect(self, network: Network, *, maximise: bool = False) -> tuple[Collected, float]:
        """The upward pass, and the part of log Z that it takes out of the messages."""
        potentials = self._potentials(network.weights).copy()
        if len(network.pairs):
            self.pairs.add(network.pairwise.ravel(), potentials)
        collected = collect(self.tree, potentials, network.unary, maximise=maximise)
        log_z = float(collected.shifts.sum())
        if not -np.inf < log_z < np.inf or not self.exact:
            if not (network.unary < np.inf).all() or not np.isfinite(network.pairwise).all():
                raise ValueError("A likelihood given to the rules is NaN or infinite.")
            if not np.isfinite(log_z):
                raise find_contradiction(network)
        return collected, log_z

    def network_with(
        self, unary: Floats | None, weights: Floats | None = None, pairwise: Floats | None = None
    ) -> Network:
        """The network with copies of these numbers in place of its own."""
        own, numbers = self.network, {}
        for name, given in (("unary", unary), ("weights", weights), ("pairwise", pairwise)):
            numbers[name] = np.array(getattr(own, name) if given is None else given, dtype=float)
            if numbers[name].shape != (shape := getattr(own, name).shape):
                raise ValueError(f"Expected {name} of shape {shape}, not {numbers[name].shape}.")
        return Network(own.cardinalities, factors=own.factors, pairs=own.pairs, **numbers)

    @cached_property
    def loopy(self) -> LoopySubgraph:
        return LoopySubgraph(self.tree)

    @cached_property
    def gibbs(self) -> BlockedGibbs:
        return BlockedGibbs(self.loopy, self.collect(self.network_with(None))[0])

    @cached_property
    def truths(self) -> Floats:
        """The blocks' truth tables, end to end, as 0 and 1."""
        return log_tables(self.network.factors, np.ones(len(self.network.weights)))

    @cached_property
    def propagating(self) -> PropagatingMoves:
        return PropagatingMoves.of(self.tree.cardinalities, self.factors)

    def _potentials(self, weights: Floats) -> Floats:
        key, last = weights.tobytes(), self._last_potentials
        if last is None or last[0] != key:
            if not (weights > -np.inf).all():
                raise ValueError("A rule's weight is NaN or minus infinity.")
            values, zeros = log_tables(self.network.factors, weights), np.zeros(self.tree.size)
            last = self._last_potentials = key, self.tree.nest(self.factors).add(values, zeros)
        return last[1]

    def _impossible(self, network: Network) -> Bools:
        """States that the hard rules exclude, which belief propagation alone may overlook."""
        excluded, hard = network.unary == -np.inf, network.weights == np.inf
        if not any(hard[block.rule] for block in network.factors):
            return excluded
        key, last = excluded.tobytes() + hard.tobytes(), self._last_impossible
        if last is None or last[0] != key:
            last = self._last_impossible = key, impossible_states(network)
        return last[1]


@dataclass(eq=False)
class Solution:
    """The distribution over the worlds of `network`, which holds the numbers that were solved.

    Attributes
    ----------
    marginals : (total states,)
        Laid out like `unary`.
    log_z
        The log of the sum of all worlds' scores; Bethe's approximation if the network is wide.
    joints : (clique entries,)
        The probability of each entry of each clique.
    propagated
        The beliefs in the loopy subgraph, if there is one.
    """

    engine: Engine = field(repr=False)
    network: Network = field(repr=False)
    marginals: Floats
    log_z: float
    collected: Collected = field(repr=False)
    joints: Floats = field(repr=False)
    propagated: LoopyBeliefs | None = field(repr=False)

    def __post_init__(self) -> None:
        network, self.method = self.network, self.engine.method
        self.unary, self.weights, self.pairwise = network.unary, network.weights, network.pairwise
        self.converged = self.propagated is None or self.propagated.converged

    def expected_counts(self) -> Floats:
        """(rules,) the expected number of true groundings: the gradient of log Z."""
        counts = np.zeros(len(self.weights))
        for block, probabilities in zip(self.network.factors, self._truths, strict=True):
            counts[block.rule] += probabilities.sum()
        return counts

    def truth_probabilities(self, factors: Factors) -> Floats:
        """(groundings,) the probability that each grounding in a block of the network holds."""
        blocks = (block is factors for block in self.network.factors)
        return np.minimum(next(compress(self._truths, blocks)), 1.0)

    def pair_marginals(self) -> Floats:
        """(pairs, states, states) the joint probabilities of the network's `pairs`."""
        joint = self.engine.pairs.marginalise(self.joints, self.pairwise.size)
        return joint.reshape(self.pairwise.shape)

    def best_world(self) -> Ints:
        """The most probable world; in a wide network, one that no block of variables can better."""
        engine = self.engine
        collected, _ = engine.collect(self.network, maximise=True)
        worlds = np.zeros((1, len(engine.tree.cardinalities)), dtype=np.int64)
        if not engine.exact:
            states = world_like(self.network, self.marginals)[engine.tree.loopy]
            engine.gibbs.maximise(states, collected, self.unary)
            worlds[0, engine.tree.loopy] = states
        return descend(engine.tree, collected, worlds, np.zeros((1, len(engine.tree.order))))[0]

    def sample(self, rng: np.random.Generator, size: int, burn_in: int = 30) -> Ints:
        """(size, variables) feasible worlds: independent, or a Gibbs chain in a wide network."""
        tree = self.engine.tree
        worlds = np.zeros((size, len(tree.cardinalities)), dtype=np.int64)
        if not self.engine.exact:
            liking = self.marginals / rng.exponential(size=len(self.unary))
            states = world_like(self.network, liking)[tree.loopy]
            for draw in track(range(-burn_in, size), "Sampling worlds", total=burn_in + size):
                self.engine.gibbs.sweep(rng, states, self.collected, self.unary)
                if draw >= 0:
                    worlds[draw, tree.loopy] = states
        return descend(tree, self.collected, worlds, rng.random((size, len(tree.order))))

    def marginals_after(self, edits: Edits) -> Floats:
        """(cases, states) the marginal of each case's target, had that case alone been applied.

        Exact in a narrow network. In a wide one, the rest of the network keeps its messages.
        """
        return marginals_after(self.network, self._calibrated, edits)

    @cached_property
    def _calibrated(self) -> CalibratedTree:
        factors, loopy = self.engine.factors, self.engine.loopy
        return CalibratedTree(self.network, factors, loopy, self.collected, self.propagated)

    @cached_property
    def _truths(self) -> list[Floats]:
        engine = self.engine
        probabilities = engine.tree.nest(engine.factors).expectations(engine.truths, self.joints)
        ends = np.cumsum([len(block.variables) for block in self.network.factors], dtype=int)
        return np.split(probabilities, ends)[:-1]


def probability_after(solution: Solution, edits: Edits) -> float:
    """The probability that the Boolean target of one case, which removes nothing, is true.

    In a wide network the stored messages would treat the formula's atoms as independent, and
    overlook the hard rules between them. So it is solved again with the target false and true, and
    the two values of Z are compared.
    """
    if solution.engine.exact:
        return float(solution.marginals_after(edits)[0, 1])
    old = solution.network
    network = replace(
        old,
        cardinalities=np.concatenate([old.cardinalities, edits.cardinalities]),
        unary=np.concatenate([old.unary, np.zeros(edits.cardinalities.sum())]),
        factors=(*old.factors, *(factors for factors, _ in edits.added)),
    )
    engine, log_z = engine_for(network, reused=True), np.full(2, -np.inf)
    for state in (0, 1):
        unary = network.unary.copy()
        unary[network.offsets[edits.targets[0]] + 1 - state] = -np.inf
        with suppress(Contradiction):
            log_z[state] = engine.solve(unary).log_z
    if log_z.max() == -np.inf:
        raise Contradiction(cases=[0])
    return float(softmax(log_z)[1])
